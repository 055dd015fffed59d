from django import forms

from notifications.models import Topic
from portal.pages.common.forms import Form
from portal.pages.common.stale_forms import EditForm


class PreferencesForm(EditForm):
    inbox = forms.MultipleChoiceField(choices=Topic.choices, required=False)
    email = forms.MultipleChoiceField(choices=Topic.choices, required=False)


class WebhookForm(Form):
    name = forms.CharField(max_length=100)
    url = forms.CharField(
        label="Address", max_length=1000, help_text="Of an incoming webhook. It is never shown again."
    )
    account = forms.TypedChoiceField(label="About", help_text="It gets the events of this account and of all below it.")
    topics = forms.MultipleChoiceField(choices=Topic.choices, initial=Topic.values, widget=forms.CheckboxSelectMultiple)
