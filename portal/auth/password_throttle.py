"""Slowing down the guessing of passwords. Attempts are kept in the database, so that all web processes share them."""

import hashlib
import math
import unicodedata
from datetime import timedelta

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone

from budgets.errors import Refusal
from portal.models import SignInAttempt

SPAN = timedelta(minutes=5)
PER_USERNAME = 5
PER_ADDRESS = 50


def begin(request: HttpRequest, username: str) -> None:
    """Count an attempt before its password is looked at, so that many at once cannot slip through."""
    now = timezone.now()
    SignInAttempt.objects.filter(at__lte=now - SPAN).delete()
    attempt = SignInAttempt.objects.create(username=_digest(username), address=_digest(address_of(request)), at=now)
    for field, most in (("username", PER_USERNAME), ("address", PER_ADDRESS)):
        like = SignInAttempt.objects.filter(**{field: getattr(attempt, field)}).order_by("pk")
        if len(times := list(like.values_list("at", flat=True)[: most + 1])) > most:
            attempt.delete()
            minutes = max(1, math.ceil((times[0] + SPAN - now).total_seconds() / 60))
            raise Refusal(f"Too many attempts have failed. Try again in {minutes} minute{'s' * (minutes > 1)}.")


def forget(username: str) -> None:
    """Clear a username's failed attempts, after a sign-in or a new password."""
    SignInAttempt.objects.filter(username=_digest(username)).delete()


def address_of(request: HttpRequest) -> str:
    """Each trusted proxy appends the address that called it. Anything further left may be made up."""
    hops = [*request.headers.get("X-Forwarded-For", "").split(","), str(request.META.get("REMOTE_ADDR", ""))]
    return hops[max(0, len(hops) - 1 - settings.PROXIES)].strip()


def _digest(text: str) -> str:
    # People type their password into the field for the username, too.
    return hashlib.sha256((settings.SECRET_KEY + unicodedata.normalize("NFKC", text).casefold()).encode()).hexdigest()
