"""Issuing, finding and revoking bearer tokens.

A token never outlives or outranks its issuer. It works while the person who issued it is active and, if it is a
launcher's, an operator. One that was made with another token ends no later than that one does.
"""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from budgets import audit
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import User
from budgets.tree import Tree
from notifications.messages import Message, notify
from notifications.models import Topic
from portal.auth.token_secrets import HINT_LENGTH, digest_of, new_secret
from portal.models import Token
from scheduling.models import Cluster

PERSONAL_DAYS = 90
WARNING_DAYS = (0, 1, 3, 14)
"""Operators are told when a launcher's token has so many days left."""


@transaction.atomic
def issue_token(
    *, actor: User, name: str, cluster: Cluster | None = None, days: int | None = None, parent: Token | None = None
) -> tuple[Token, str]:
    """A token for the actor, or for a cluster's launcher, with its secret, which cannot be read again.

    `parent` is the token with which the actor asks. Only a launcher's token has no expiry by default.
    """
    actor = _locked(actor, parent)
    if cluster:
        Access(actor).require_operator()
        cluster.require_in_service()
    secret, expires_at = new_secret(), expiry(days or (None if cluster else PERSONAL_DAYS), parent)
    return _store(actor, cluster, name, digest_of(secret), secret[:HINT_LENGTH], expires_at, parent), secret


@transaction.atomic
def approve_login(*, actor: User, name: str, digest: str, hint: str) -> Token:
    """Accept a secret that `tranche login` has made. It never leaves that machine but as a bearer token."""
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise Refusal("This link is cut short or damaged. Copy all of it from the terminal.")
    actor = _locked(actor)
    if Token.objects.filter(digest=digest).exists():
        raise Conflict("This link has been used. Run `tranche login` again.")
    return _store(actor, None, name, digest, hint, expiry(PERSONAL_DAYS))


def expiry(days: int | None, parent: Token | None = None) -> datetime | None:
    """After so many days, or when the token that asks for it expires, if that is sooner."""
    ends = [timezone.now() + timedelta(days=days) if days else None, parent.expires_at if parent else None]
    return min(filter(None, ends), default=None)


def _locked(issuer: User, parent: Token | None = None) -> User:
    """Lock the issuer's row. Revoking takes the same lock, so it cannot miss a token that is being issued."""
    issuer = User.objects.select_for_update(no_key=True).get(pk=issuer.pk)
    if not issuer.is_active or (parent and not Token.objects.filter(pk=parent.pk, revoked_at=None).exists()):
        raise Forbidden("Your access has just been revoked.")
    return issuer


def _store(
    issuer: User,
    cluster: Cluster | None,
    name: str,
    digest: str,
    hint: str,
    expires_at: datetime | None,
    parent: Token | None = None,
) -> Token:
    audit.record(issuer, "token.issue", f"{name} for {cluster or issuer.username}")
    holder = {"cluster": cluster} if cluster else {"user": issuer}
    return Token.objects.create(
        **holder, issuer=issuer, parent=parent, name=name, digest=digest, hint=hint, expires_at=expires_at
    )


def find_token(secret: str) -> Token | None:
    """The token with this secret, unless it has been revoked or has come to outrank its issuer. It may have expired."""
    unrevoked = Token.objects.filter(revoked_at=None).select_related("user", "cluster", "issuer")
    token = unrevoked.filter(digest=digest_of(secret)).first()
    issuer = token and (token.user or token.issuer)
    if token and issuer and not (issuer.is_active and (token.user or Access(issuer).is_operator)):
        return None
    return token


def issued_by(user: User) -> QuerySet[Token]:
    """The valid tokens that a person holds, or has issued for launchers."""
    tokens = Token.objects.filter(Q(user=user) | Q(issuer=user), revoked_at=None).select_related("cluster", "user")
    return tokens.exclude(expires_at__lte=timezone.now()).order_by("pk")


@transaction.atomic
def revoke_token(*, actor: User, token: Token) -> list[Token]:
    """Revoke a token and all that were made with it. Returns those."""
    access = Access(actor)
    if token.cluster:
        access.require_operator()
    elif token.user != actor and not access.is_administrator:
        raise Forbidden("Only its holder or an administrator can revoke a personal token.")
    list(User.objects.select_for_update(no_key=True).filter(pk=token.user_id or token.issuer_id or 0))
    revoke(actor, [token], f"{actor} revoked it.")
    descendants = made_with(token)
    revoke(actor, descendants, f"It was made with the token “{token.name}”, which {actor} revoked.")
    return descendants


def made_with(token: Token) -> list[Token]:
    """The unrevoked tokens that were made with this one, or with one of those."""
    found, generation = list[Token](), [token]
    while generation := list(Token.objects.filter(parent__in=generation).select_related("cluster", "user")):
        found += generation
    return [each for each in found if not each.revoked_at]


@transaction.atomic
def revoke_all_of(user: User, *, actor: User | None, why: str) -> None:
    revoke(actor, list(issued_by(user)), why)


@transaction.atomic
def revoke_outranking(actor: User | None = None) -> None:
    """Revoke launcher tokens whose issuer is not an operator, so that regaining the role revives none."""
    tokens = Token.objects.filter(user=None, revoked_at=None, issuer__is_operator=False, issuer__is_superuser=False)
    for token in tokens.select_related("cluster", "issuer"):
        revoke(actor, [token], f"{token.issuer}, who issued it, is no longer an operator.")


@transaction.atomic
def warn_of_expiry() -> None:
    """Tell operators ahead of the expiry of a launcher's token, and when it has come."""
    now, day, messages = timezone.now(), timedelta(days=1), []
    soon = Token.objects.filter(user=None, revoked_at=None, expires_at__range=(now - day, now + WARNING_DAYS[-1] * day))
    for token in soon.select_related("cluster"):
        assert token.expires_at
        left = math.ceil((token.expires_at - now) / day)
        step = next(days for days in WARNING_DAYS if left <= days)
        news = f"expires on {timezone.localtime(token.expires_at):%Y-%m-%d at %H:%M}" if step else "has expired"
        messages.append(_to_operators(token, news, "", f"expires:{step}"))
    if messages:
        notify(Tree.locked(), messages)


def revoke(actor: User | None, tokens: Sequence[Token], why: str) -> None:
    """Revoke without checking rights, which is left to the caller."""
    for token in tokens:
        if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
            audit.record(actor, "token.revoke", f"{token.name} for {token.cluster or token.user}", reason=why)
            if token.cluster and not token.cluster.retired_at:
                notify(None, [_to_operators(token, "has been revoked", why, "revoked")])


def _to_operators(token: Token, news: str, why: str, key: str) -> Message:
    operators = User.objects.filter(Q(is_operator=True) | Q(is_superuser=True)).values_list("pk", flat=True)
    then = "While its launcher has no valid token, running jobs go on and no job starts. Make one, and restart it."
    return Message(
        Topic.FLEET,
        f"The token “{token.name}” of the launcher of {token.cluster} {news}",
        f"{why} {then}".strip(),
        reverse("launcher", args=[str(token.cluster)]),
        list(operators),
        key=f"token:{token.digest[:16]}:{key}",
    )
