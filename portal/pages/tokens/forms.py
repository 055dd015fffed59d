from django import forms

from portal.pages.common.forms import Form


class TokenForm(Form):
    name = forms.CharField(label="Name of the token", max_length=100, help_text="Say where it will be used.")
    days = forms.IntegerField(label="Days until it expires", min_value=1, max_value=3650, required=False)


class ApprovalForm(Form):
    code = forms.CharField(
        label="The code in your terminal",
        max_length=20,
        widget=forms.TextInput({"inputmode": "numeric", "autocomplete": "off", "autofocus": True}),
    )
