"""The page on which people set and delete secrets."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from portal.pages.common.forms import Form
from portal.pages.common.page import action, form_page
from scheduling.jobs import secrets
from scheduling.models import Secret


class WriteOnlyTextarea(forms.Textarea):
    def format_value(self, value: object) -> None:
        """A form that comes back with an error must not hold the value."""


class SecretForm(Form):
    name = forms.CharField(max_length=100, help_text="The variable in which a job gets it, such as HF_TOKEN.")
    value = forms.CharField(widget=WriteOnlyTextarea({"rows": 2, "autocomplete": "off", "spellcheck": "false"}))
    project = forms.ChoiceField(label="For", required=False)


@form_page
def secret_list(request: HttpRequest, access: Access) -> HttpResponse:
    form, managed = SecretForm.of(request), {each.path: each for each in access.projects if access.manages(each)}
    form.offer("project", [("", "My own jobs"), *((path, f"All jobs of {path}") for path in managed)])
    if form.is_valid():
        with form.showing_refusals():
            name, value, path = (form.cleaned_data[each] for each in ("name", "value", "project"))
            secret = secrets.set_secret(actor=access.user, name=name, value=value, project=managed.get(path))
            messages.success(request, f"{secret.name} is set. Jobs that name it get this value from their next start.")
            return redirect("secrets")
    found = secrets.visible_to(access).order_by("name", "project__path")
    rows = [(each, each.project is None or each.project.path in managed) for each in found]
    return TemplateResponse(request, "secrets/list.html", {"title": "Secrets", "form": form, "rows": rows})


@action
def delete(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    secret = get_object_or_404(Secret, pk=pk)
    secrets.delete_secret(actor=access.user, secret=secret)
    messages.success(request, f"{secret.name} has been deleted.")
    return redirect("secrets")
