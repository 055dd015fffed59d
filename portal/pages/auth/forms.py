from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.core.exceptions import ValidationError

from budgets import people
from budgets.errors import Refusal
from portal.auth import password_throttle, sign_in_lock
from portal.models import GroupMapping
from portal.pages.common.forms import Form, new_password_field


class SignInForm(AuthenticationForm):
    error_messages = {**AuthenticationForm.error_messages, "invalid_login": "That username and password do not match."}

    def clean(self) -> dict[str, Any]:
        if not (self.request and self.cleaned_data.get("username") and self.cleaned_data.get("password")):
            return self.cleaned_data
        if sign_in_lock.is_locked():
            raise ValidationError(sign_in_lock.LOCKED)
        try:
            password_throttle.begin(self.request, self.cleaned_data["username"])
        except Refusal as refusal:
            raise ValidationError(str(refusal)) from None
        self.cleaned_data["username"] = people.stored_username(self.cleaned_data["username"])
        cleaned = super().clean()
        password_throttle.forget(self.cleaned_data["username"])
        return cleaned


class InvitationForm(Form):
    password = new_password_field()


class GroupForm(Form):
    group = forms.CharField(max_length=300, help_text="Exactly as the provider reports it.")
    grant = forms.ChoiceField(label="Role", choices=GroupMapping.Grant.choices, initial=GroupMapping.Grant.MEMBER)
    account = forms.TypedChoiceField(help_text="For members and managers.")
