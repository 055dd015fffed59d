"""The settings of `tranche backup` and `tranche restore`, which must know the tables of single sign-on in any case."""

from portal.settings import *  # noqa: F403
from portal.settings import INSTALLED_APPS, MIDDLEWARE, OIDC_APPS, OIDC_ISSUER, OIDC_MIDDLEWARE

if not OIDC_ISSUER:
    INSTALLED_APPS += OIDC_APPS
    MIDDLEWARE += OIDC_MIDDLEWARE
