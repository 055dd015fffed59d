"""Encrypting all stored secrets under the first encryption key, so that the other keys can be dropped."""

from dataclasses import dataclass

from django.db.models import Model

from budgets import audit, encryption
from notifications.models import Webhook
from scheduling.models import Attempt, Job, Secret

ENCRYPTED_COLUMNS: list[tuple[type[Model], str]] = [
    (Job, "encrypted_environment"),
    (Secret, "encrypted_value"),
    (Attempt, "encrypted_secrets"),
    (Webhook, "encrypted_url"),
]
ROWS_AT_ONCE = 200


@dataclass
class Rotation:
    reencrypted: int = 0
    unreadable: int = 0
    """None of the keys decrypts these. They are left as they are."""


def reencrypt_all() -> Rotation:
    """It is safe while Tranche runs, and can be repeated: a value that has changed meanwhile is left alone."""
    rotation = Rotation()
    encrypted = [(model._default_manager.all(), column) for model, column in ENCRYPTED_COLUMNS]
    for found, column in [*encrypted, (Attempt.objects.exclude(job__environment_names=[]), "log")]:
        rows, last_id = found.exclude(**{column: ""}).order_by("pk"), 0
        while batch := list(rows.filter(pk__gt=last_id).values_list("pk", column)[:ROWS_AT_ONCE]):
            last_id = batch[-1][0]
            for pk, old in batch:
                try:
                    new = encryption.reencrypt(old)
                except encryption.KeyMissing:
                    rotation.unreadable += 1
                    continue
                if new != old:
                    rotation.reencrypted += rows.filter(pk=pk, **{column: old}).update(**{column: new})
    if rotation.reencrypted:
        audit.record(None, "key.rotate", "The encryption key", after={"reencrypted": rotation.reencrypted})
    return rotation
