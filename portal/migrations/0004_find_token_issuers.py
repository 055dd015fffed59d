from collections import defaultdict
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import migrations
from django.utils import timezone

GRACE = timedelta(days=14)


def has_lapsed(person: Any) -> bool:
    """Whether they come in only by single sign-on, and their launchers' tokens would lapse within the grace."""
    is_by_provider = settings.OIDC_ISSUER and person.password.startswith("!") and person.last_login
    return bool(is_by_provider and person.last_login + timedelta(days=30) < timezone.now() + GRACE)


def find_issuers(apps: Any, schema_editor: Any) -> None:
    """Each token has one entry in the audit log, which names it. Namesakes are in the same order in both tables.

    A launcher's token whose issuer has already left or lost the role gets an expiry instead, of which operators are
    told, so that an upgrade stops no cluster.
    """
    actors = defaultdict(list)
    entries = apps.get_model("budgets", "AuditEntry").objects.filter(action="token.issue")
    for entry in entries.select_related("actor").order_by("-pk"):
        actors[entry.subject].append(entry.actor)
    for token in apps.get_model("portal", "Token").objects.select_related("user", "cluster").order_by("pk"):
        named = actors[f"{token.name} for {token.user.username if token.user else token.cluster.name}"]
        actor = named.pop() if named else None
        if token.user:
            token.issuer = token.user
        elif actor and (has_lapsed(actor) or not (actor.is_active and (actor.is_operator or actor.is_superuser))):
            token.expires_at = min(filter(None, [token.expires_at, timezone.now() + GRACE]))
        else:
            token.issuer = actor
        token.save()
    if schema_editor.connection.vendor == "postgresql":
        # A restore goes on in the same transaction, where a table with pending checks cannot be altered.
        schema_editor.connection.check_constraints()


class Migration(migrations.Migration):
    dependencies = [("portal", "0003_token_issuers_and_invitations")]

    operations = [migrations.RunPython(find_issuers)]
