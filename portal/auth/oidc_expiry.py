"""How long access lasts for a person who has no password, and so comes in only through single sign-on.

The provider does not say when somebody leaves. So their access runs out unless they keep signing in there, and
signing in again brings it back.
"""

from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from budgets.models import User

SESSION = timedelta(days=1)
PERSONAL_TOKENS = timedelta(days=7)
UNATTENDED = timedelta(days=30)
"""For launchers' tokens and calendar links, which should outlast a holiday."""


def lapses_at(user: User | None, span: timedelta) -> datetime | None:
    """None for a person whose access does not rest on the provider."""
    if settings.OIDC_ISSUER and user and user.last_login and not user.has_usable_password():
        return user.last_login + span
    return None


def has_lapsed(user: User, span: timedelta) -> bool:
    moment = lapses_at(user, span)
    return moment is not None and moment <= timezone.now()
