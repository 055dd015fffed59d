"""The token with which an attempt reports its checkpoints. It is good for that alone, and until the attempt ends.

It is the attempt's number, signed with the encryption key. So nothing is stored, and a backup cannot make one.
"""

from django.conf import settings
from django.core import signing

from launchers import sealed_tokens
from scheduling.models import Attempt

PREFIX = "tranche_attempt."


def token_of(attempt: Attempt) -> str:
    return PREFIX + _signer().sign(str(attempt.pk))


def find_attempt(secret: str) -> Attempt | None:
    """The attempt that has this token, unless it has ended."""
    if secret.startswith(sealed_tokens.PREFIX):
        secret = sealed_tokens.unseal(secret)
    try:
        number = _signer().unsign(secret.removeprefix(PREFIX))
    except signing.BadSignature:
        return None
    return Attempt.objects.filter(pk=int(number), ended_at=None).select_related("cluster").first()


def _signer() -> signing.Signer:
    key, *others = settings.ENCRYPTION_KEYS
    return signing.Signer(key=key, fallback_keys=[*others], salt="attempt-token", sep=".")
