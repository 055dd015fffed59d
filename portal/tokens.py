"""Issuing, finding and revoking bearer tokens."""

import re
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from budgets import audit
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import User
from budgets.prepared import prepared
from portal.models import Token
from portal.token_secrets import HINT_LENGTH, digest_of, new_secret
from scheduling.models import Cluster

LOGIN_DAYS = 90


@transaction.atomic
def issue_token(
    *, actor: User, name: str, cluster: Cluster | None = None, days: int | None = None
) -> tuple[Token, str]:
    """A token for the actor, or for a cluster's launcher, with its secret, which cannot be read again."""
    if cluster:
        Access(actor).require_operator()
    secret = new_secret()
    return _store(actor, cluster, name, digest_of(secret), secret[:HINT_LENGTH], days), secret


@transaction.atomic
def approve_login(*, actor: User, name: str, digest: str, hint: str) -> Token:
    """Accept a secret that `tranche login` has made. It never leaves that machine but as a bearer token."""
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise Refusal("This link is cut short or damaged. Copy all of it from the terminal.")
    if Token.objects.filter(digest=digest).exists():
        raise Conflict("This link has been used. Run `tranche login` again.")
    return _store(actor, None, name, digest, hint, LOGIN_DAYS)


def _store(actor: User, cluster: Cluster | None, name: str, digest: str, hint: str, days: int | None) -> Token:
    audit.record(actor, "token.issue", f"{name} for {cluster or actor.username}")
    expires_at = timezone.now() + timedelta(days=days) if days else None
    holder = None if cluster else actor
    return Token.objects.create(
        user=holder, cluster=cluster, name=name, digest=digest, hint=hint, expires_at=expires_at
    )


@transaction.atomic
def revoke_token(*, actor: User, token: Token) -> None:
    access = Access(actor)
    if token.cluster:
        access.require_operator()
    elif token.user != actor and not access.is_administrator:
        raise Forbidden("Only its holder or an administrator can revoke a personal token.")
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record(actor, "token.revoke", f"{token.name} for {token.cluster or token.user}")


def find_token(secret: str) -> Token | None:
    """The token with this secret, unless it has been revoked or its holder deactivated."""
    token = next(iter(_unrevoked(digest_of(secret))), None)
    return None if token is None or (token.user and not token.user.is_active) else token


@prepared
def _unrevoked(digest: str) -> QuerySet[Token]:
    return Token.objects.select_related("user", "cluster").filter(digest=digest, revoked_at=None)
