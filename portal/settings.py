"""Settings come from the environment; docs/operations.md lists them."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from portal import installation

env = environ.Env()
PORTAL = Path(__file__).resolve().parent

DATA_FOLDER = installation.data_folder()
DATA_FOLDER.mkdir(mode=0o700, parents=True, exist_ok=True)
IS_DEMO = (DATA_FOLDER / installation.DEMO_MARKER).exists()

SECRET_KEY = env.str("TRANCHE_SECRET_KEY", "") or installation.secret(DATA_FOLDER, "secret-key")
DEBUG = env.bool("TRANCHE_DEBUG", False)
PUBLIC_URL = urlsplit(env.str("TRANCHE_PUBLIC_URL", ""))
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *filter(None, [PUBLIC_URL.hostname])]
CSRF_TRUSTED_ORIGINS = [f"{PUBLIC_URL.scheme}://{PUBLIC_URL.netloc}"] if PUBLIC_URL.netloc else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.scheme == "https"
SITE_URL = PUBLIC_URL.geturl().rstrip("/")
PROXIES = env.int("TRANCHE_PROXIES", 0)
if IS_DEMO:
    # Browsers share cookies between ports, so a demo would otherwise sign people out of a real lab beside it.
    SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "demo_sessionid", "demo_csrftoken"

TIME_ZONE = env.str("TRANCHE_TIME_ZONE", "") or "UTC"
USE_I18N = False
FISCAL_START_MONTH = env.int("TRANCHE_FISCAL_START_MONTH", 1)
if not 1 <= FISCAL_START_MONTH <= 12:
    raise ImproperlyConfigured("TRANCHE_FISCAL_START_MONTH is a month's number, from 1 to 12.")
STALE_AFTER_S = env.int("TRANCHE_STALE_AFTER_S", 30)
# Only `tranche replay` sets these, for the installation that it makes.
CLOCK_SPEED = env.float("TRANCHE_CLOCK_SPEED", 1)
CLOCK_ORIGIN = env.float("TRANCHE_CLOCK_ORIGIN", 0)

DATABASES: dict[str, dict[str, Any]]
if database_url := env.str("DATABASE_URL", ""):
    DATABASES = {"default": env.db_url_config(database_url)}
    if "postgresql" not in DATABASES["default"].get("ENGINE", ""):
        raise ImproperlyConfigured("DATABASE_URL must begin with postgresql://. Leave it unset to use SQLite.")
else:
    DATABASES = {
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": DATA_FOLDER / "tranche.sqlite3",
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 20,
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
            },
        }
    }
DATABASES["default"] |= {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
REDIS_URL = env.str("REDIS_URL", "")
REDIS_PREFIX = env.str("TRANCHE_REDIS_PREFIX", "") or "tranche:"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "budgets",
    "notifications",
    "scheduling",
    "governance",
    "planning",
    "portal",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "portal.refreshes.ration_refreshes",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "portal.middleware.content_security_policy",
    "portal.middleware.refuse_nul_in_urls",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
]
ROOT_URLCONF = "portal.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # A wheel carries the templates inside the package.
        "DIRS": [PORTAL.parent / "templates"] if (PORTAL.parent / "manage.py").exists() else [],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]
STATIC_URL = "static/"
WHITENOISE_USE_FINDERS = True

AUTH_USER_MODEL = "budgets.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "sign-in"
LOGIN_REDIRECT_URL = "home"
LOGOUT_REDIRECT_URL = "sign-in"
DATA_UPLOAD_MAX_MEMORY_SIZE = 16 * 2**20
DATA_UPLOAD_MAX_NUMBER_FIELDS = 10_000

OIDC_ISSUER = env.str("TRANCHE_OIDC_ISSUER", "").rstrip("/")
OIDC_NAME = env.str("TRANCHE_OIDC_NAME", "") or "single sign-on"
OIDC_GROUPS_CLAIM = env.str("TRANCHE_OIDC_GROUPS_CLAIM", "") or "groups"
if OIDC_ISSUER:
    INSTALLED_APPS += [
        "allauth",
        "allauth.account",
        "allauth.socialaccount",
        "allauth.socialaccount.providers.openid_connect",
    ]
    MIDDLEWARE += ["allauth.account.middleware.AccountMiddleware"]
    ACCOUNT_DEFAULT_HTTP_PROTOCOL = PUBLIC_URL.scheme or "http"
    ACCOUNT_EMAIL_VERIFICATION = "none"
    SOCIALACCOUNT_ADAPTER = "portal.signin.oidc.Adapter"
    # A form could not lead there, under our content security policy.
    SOCIALACCOUNT_LOGIN_ON_GET = True
    provider = {
        "provider_id": "oidc",
        "name": OIDC_NAME,
        "client_id": env.str("TRANCHE_OIDC_CLIENT_ID"),
        "secret": env.str("TRANCHE_OIDC_CLIENT_SECRET", ""),
        "settings": {
            "server_url": OIDC_ISSUER,
            "scope": (env.str("TRANCHE_OIDC_SCOPES", "") or "openid profile email").split(),
            "oauth_pkce_enabled": True,
        },
    }
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [provider]}}

SENDS_EMAIL = bool(email_url := env.str("TRANCHE_EMAIL_URL", ""))
if SENDS_EMAIL:
    if urlsplit(email_url).scheme not in ("smtp", "smtp+tls", "smtp+ssl"):
        raise ImproperlyConfigured("TRANCHE_EMAIL_URL must begin with smtp://, smtp+tls:// or smtp+ssl://.")
    vars().update({name: value for name, value in env.email_url_config(email_url).items() if value})
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = env.str("TRANCHE_EMAIL_FROM", "") or f"Tranche <tranche@{PUBLIC_URL.hostname or 'localhost'}>"
WEBHOOK_INTERNAL_HOSTS = env.str("TRANCHE_WEBHOOK_INTERNAL_HOSTS", "").lower().replace(",", " ").split()

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "portal.api.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["portal.api.authentication.IsPerson"],
    "DEFAULT_PARSER_CLASSES": ["portal.api.parsers.BoundedJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_PAGINATION_CLASS": "portal.api.pagination.NewestFirst",
    "DEFAULT_SCHEMA_CLASS": "portal.api.schema.Schema",
    "EXCEPTION_HANDLER": "portal.api.problems.handle",
    "COERCE_DECIMAL_TO_STRING": False,
    "URL_FORMAT_OVERRIDE": None,
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Tranche",
    "VERSION": "1",
    "DESCRIPTION": "Send a personal or a launcher's token as `Authorization: Bearer …`. Errors follow RFC 9457.",
    "SCHEMA_PATH_PREFIX": "/api/v1/",
    "COMPONENT_SPLIT_REQUEST": True,
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_PERMISSIONS": ["portal.api.authentication.IsPersonOrLauncher"],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "POSTPROCESSING_HOOKS": [],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django.request": {"level": "ERROR"}},
}
