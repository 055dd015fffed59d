from django import forms

from budgets import accounts
from budgets.models import Account, Role
from portal.pages.common.forms import Form
from portal.pages.common.stale_forms import EditForm


class NewAccountForm(Form):
    name = forms.CharField(max_length=accounts.MAX_NAME_LENGTH)
    kind = forms.ChoiceField(
        choices=[("project", "Project"), ("programme", "Programme")],
        initial="project",
        widget=forms.RadioSelect,
        help_text="Jobs run in projects. A programme holds projects, or further programmes.",
    )
    parent = forms.TypedChoiceField(label="Below", coerce=int)


class AccountForm(EditForm):
    name = forms.CharField(max_length=accounts.MAX_NAME_LENGTH)
    parent = forms.TypedChoiceField(
        label="Below",
        coerce=int,
        help_text="Its budgets move with it. Quarters that have closed keep the tree as it was.",
    )
    spent_policy = forms.ChoiceField(
        label="Once its budget is spent",
        choices=[("", "As the account above it"), *Account.Policy.choices],
        required=False,
        help_text="Protection that has been granted is honoured in any case.",
    )


class RoleForm(Form):
    username = forms.CharField(max_length=150, widget=forms.TextInput({"list": "usernames", "autocomplete": "off"}))
    kind = forms.ChoiceField(label="Role", choices=Role.Kind.choices)
