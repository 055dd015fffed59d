"""Encrypting the secrets that the database has to keep, under keys that are in neither it nor its backups."""

import base64
from functools import lru_cache

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from django.conf import settings

from budgets.errors import Conflict


class KeyMissing(Conflict):
    """None of this installation's keys opens the value, as after a restore without the key."""


def encrypt(text: str) -> str:
    return _cipher(*settings.ENCRYPTION_KEYS).encrypt(text.encode()).decode()


def decrypt(encrypted: str) -> str:
    try:
        return _cipher(*settings.ENCRYPTION_KEYS).decrypt(encrypted).decode()
    except InvalidToken:
        raise KeyMissing("It is encrypted under a key that this installation does not have.") from None


def reencrypt(encrypted: str) -> str:
    """The same value under the first key. One that is under it already is returned as it is."""
    try:
        _cipher(settings.ENCRYPTION_KEYS[0]).decrypt(encrypted)
    except InvalidToken:
        return encrypt(decrypt(encrypted))
    return encrypted


def can_decrypt(encrypted: str) -> bool:
    try:
        decrypt(encrypted)
    except KeyMissing:
        return False
    return True


@lru_cache(maxsize=2)
def _cipher(*keys: str) -> MultiFernet:
    """The first key encrypts, and any of them decrypts. A key is any long random text."""
    derived = (HKDF(SHA256(), 32, salt=None, info=b"tranche at rest").derive(key.encode()) for key in keys)
    return MultiFernet([Fernet(base64.urlsafe_b64encode(each)) for each in derived])
