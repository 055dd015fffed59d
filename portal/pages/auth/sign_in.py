"""Signing in, and choosing or changing one's password."""

from typing import Any

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from budgets import people
from budgets.access import Access
from budgets.errors import Conflict, Refusal
from budgets.models import User
from portal.auth import invitations, throttle
from portal.demo.personas import PERSONAS, is_demo_lab
from portal.pages.common.forms import Form, ask, new_password_field
from portal.pages.common.navigation import address
from portal.pages.common.page import form_page


class SignInForm(AuthenticationForm):
    error_messages = {**AuthenticationForm.error_messages, "invalid_login": "That username and password do not match."}

    def clean(self) -> dict[str, Any]:
        if not (self.request and self.cleaned_data.get("username") and self.cleaned_data.get("password")):
            return self.cleaned_data
        try:
            throttle.begin(self.request, self.cleaned_data["username"])
        except Refusal as refusal:
            raise ValidationError(str(refusal)) from None
        self.cleaned_data["username"] = people.stored_username(self.cleaned_data["username"])
        cleaned = super().clean()
        throttle.forget(self.cleaned_data["username"])
        return cleaned


class InvitationForm(Form):
    password = new_password_field()


@login_not_required
def sign_in(request: HttpRequest) -> HttpResponseBase:
    context: dict[str, Any] = {"personas": PERSONAS if is_demo_lab() else (), "is_set_up": User.objects.exists()}
    if settings.OIDC_ISSUER:
        url = address("openid_connect_login", "oidc", next=request.GET.get("next"))
        context |= {"provider": settings.OIDC_NAME, "provider_url": url}
    view = LoginView.as_view(template_name="auth/sign_in.html", form_class=SignInForm, extra_context=context)
    return view(request)


@login_not_required
@require_POST
def sign_in_as_persona(request: HttpRequest) -> HttpResponse:
    username = request.POST.get("username")
    if not is_demo_lab() or username not in {persona.username for persona in PERSONAS}:
        raise Http404
    auth.login(request, get_object_or_404(User, username=username, is_active=True))
    return redirect("home")


@login_not_required
@never_cache
@sensitive_post_parameters()
def accept_invitation(request: HttpRequest) -> HttpResponse:
    secret, form = request.GET.get("key", ""), InvitationForm.of(request)
    try:
        person = invitations.invited(secret)
    except Conflict as ended:
        return TemplateResponse(request, "auth/invitation.html", {"ended": ended}, status=403)
    if form.is_valid():
        with form.showing_refusals():
            auth.login(request, invitations.accept(secret=secret, **form.cleaned_data))
            return redirect("home")
    return TemplateResponse(request, "auth/invitation.html", {"form": form, "person": person})


@sensitive_post_parameters()
@form_page
def change_password(request: HttpRequest, access: Access) -> HttpResponse:
    form = PasswordChangeForm(access.user, request.POST if request.method == "POST" else None)
    form.fields["new_password1"].help_text = "At least 10 characters."
    form.fields["new_password2"].label, form.fields["new_password2"].help_text = "New password again", ""
    if form.is_valid():
        auth.update_session_auth_hash(request, form.save())
        messages.success(request, "Your password has been changed.")
        return redirect("home")
    lead = "Changing it signs you out everywhere else. Your API tokens go on working."
    return ask(request, form, title="Change your password", submit="Change password", back=address("home"), lead=lead)
