"""The settings of `tranche backup` and `tranche restore`, which must know the tables of single sign-on in any case."""

from portal.runtime.data_folder import DATABASE
from portal.settings import *  # noqa: F403
from portal.settings import DATA_FOLDER, DATABASES, INSTALLED_APPS, MIDDLEWARE, OIDC_APPS, OIDC_ISSUER, OIDC_MIDDLEWARE

if not OIDC_ISSUER:
    INSTALLED_APPS += OIDC_APPS
    MIDDLEWARE += OIDC_MIDDLEWARE
# In a move to PostgreSQL, the SQLite file tells what has been revoked since the backup.
if "postgresql" in DATABASES["default"]["ENGINE"] and (DATA_FOLDER / DATABASE).exists():
    DATABASES["sqlite"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA_FOLDER / DATABASE}
