"""Who is calling: a person, by token or by their browser's session, or a cluster's launcher."""

from django.contrib.auth.models import AnonymousUser
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from budgets.models import User
from portal.models import Token
from portal.tokens import find_token


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User | AnonymousUser, Token] | None:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        token = find_token(secret.strip())
        if token is None:
            raise AuthenticationFailed("This token is unknown, or has been revoked.")
        if token.expires_at and token.expires_at <= timezone.now():
            raise AuthenticationFailed(f"This token expired on {token.expires_at:%Y-%m-%d}.", "expired")
        return token.user or AnonymousUser(), token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class IsPerson(BasePermission):
    message = "This call is for people. A launcher's token reaches only /api/v1/launcher/."

    def has_permission(self, request: Request, view: object) -> bool:
        return request.user.is_authenticated


class IsLauncher(BasePermission):
    message = "This call needs the token of a cluster's launcher."

    def has_permission(self, request: Request, view: object) -> bool:
        return isinstance(request.auth, Token) and request.auth.cluster is not None


class IsPersonOrLauncher(BasePermission):
    def has_permission(self, request: Request, view: object) -> bool:
        return request.successful_authenticator is not None


def actor(request: Request) -> User:
    assert isinstance(request.user, User)
    return request.user
