"""Everyone in the lab. Administrators add people and change what they are."""

from django import forms
from django.contrib import auth, messages
from django.db import transaction
from django.db.models import Prefetch, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.views.decorators.debug import sensitive_post_parameters

from budgets import accounts, people
from budgets.access import Access
from budgets.models import Role, User
from portal import departure
from portal.pages.filters import Filters, numbered_page
from portal.pages.forms import Form, account_choices, ask, new_password_field, reason_field
from portal.pages.navigation import address
from portal.pages.page import action, form_page, page
from portal.templatetags.figures import counted
from scheduling.models import Job


class PersonForm(Form):
    name = forms.CharField(max_length=150, required=False)
    email = forms.EmailField(label="E-mail", required=False)
    is_operator = forms.BooleanField(label="Operator: adds clusters, drains nodes, connects launchers", required=False)
    is_administrator = forms.BooleanField(label="Administrator: adds people, and may do everything", required=False)


class NewPersonForm(PersonForm):
    field_order = ["username", "name", "email", "password", "account"]

    username = forms.CharField(max_length=150, widget=forms.TextInput({"autocomplete": "off"}))
    password = new_password_field(
        required=False, help_text="Without one, they come in by single sign-on under their e-mail address."
    )
    account = forms.TypedChoiceField(label="Member of", coerce=int, required=False)


class ChangePersonForm(PersonForm):
    password = new_password_field("New password", required=False, help_text="Leave it empty to keep the old one.")


class DepartureForm(Form):
    successor = forms.TypedChoiceField(
        label="Their unfinished jobs",
        coerce=int,
        required=False,
        help_text="Debug jobs and sessions are cancelled in any case.",
    )
    reason = reason_field("It is kept in the audit log.")


@page
def people_list(request: HttpRequest, access: Access) -> HttpResponse:
    filters, found = (
        Filters(request),
        User.objects.prefetch_related(Prefetch("roles", Role.objects.select_related("account"))),
    )
    if text := filters.search("Name or username"):
        found = found.filter(Q(username__icontains=text) | Q(name__icontains=text))
    context = {"title": "People", "filters": filters, "sheet": numbered_page(request, found)}
    return TemplateResponse(request, "accounts/people.html", context)


@sensitive_post_parameters()
@form_page
def new_person(request: HttpRequest, access: Access) -> HttpResponse:
    access.require_administrator()
    form = NewPersonForm.of(request)
    form.offer("account", [("", "Nothing yet"), *account_choices(access.tree.in_order)])
    if form.is_valid():
        with form.showing_refusals(), transaction.atomic():
            account_id = form.cleaned_data.pop("account")
            form.cleaned_data["password"] = form.cleaned_data["password"] or None
            user = people.create_user(actor=access.user, **form.cleaned_data)
            if account_id:
                account = access.tree.get(account_id)
                accounts.set_role(actor=access.user, user=user, account=account, kind=Role.Kind.MEMBER)
            messages.success(request, f"Added {user}.")
            return redirect("people")
    return ask(request, form, title="Add a person", submit="Add", back=address("people"))


@sensitive_post_parameters()
@form_page
def edit_person(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    access.require_administrator()
    user = get_object_or_404(User, pk=pk)
    initial = {name: getattr(user, name) for name in ("name", "email", "is_operator")}
    form = ChangePersonForm.of(request, initial=initial | {"is_administrator": user.is_superuser})
    if form.is_valid():
        with form.showing_refusals():
            changes = form.cleaned_data | {"password": form.cleaned_data["password"] or None}
            user = people.change_user(actor=access.user, user=user, **changes)
            if user == access.user:
                auth.update_session_auth_hash(request, user)
            messages.success(request, f"Saved {user}.")
            return redirect("people")
    context = {"form": form, "title": user.username, "submit": "Save", "back": address("people"), "person": user}
    return TemplateResponse(request, "accounts/person.html", context)


@form_page
def deactivate(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    access.require_administrator()
    user, form = get_object_or_404(User, pk=pk), DepartureForm.of(request)
    others = {each.pk: each for each in User.objects.filter(is_active=True).exclude(pk=pk)}
    form.offer(
        "successor", [("", "Cancel them"), *((pk, f"Hand them to {each.username}") for pk, each in others.items())]
    )
    if form.is_valid():
        with form.showing_refusals():
            successor = others.get(form.cleaned_data["successor"])
            departure.deactivate(actor=access.user, user=user, successor=successor, reason=form.cleaned_data["reason"])
            messages.success(request, f"Deactivated {user}.")
            return redirect("people")
    jobs = counted(user.jobs.filter(state__in=Job.LIVE).count(), "unfinished job")
    tokens = counted(user.tokens.filter(revoked_at=None).count(), "token")
    lead = f"They are signed out at once, and cannot come back in. They have {jobs}, and {tokens} that will be revoked."
    return ask(
        request, form, title=f"Deactivate {user}", submit="Deactivate", back=address("edit-person", pk), lead=lead
    )


@action
def reactivate(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    user = departure.reactivate(actor=access.user, user=get_object_or_404(User, pk=pk))
    messages.success(request, f"{user} can sign in again.")
    return redirect("people")
