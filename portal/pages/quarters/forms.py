"""Forms for quarters and their close."""

from django import forms

from portal.pages.common.forms import Form, reason_field


class CloseForm(Form):
    reason = reason_field("It is kept in the ledger and the audit log.", required=True)
    seen_gpu_seconds = forms.IntegerField(widget=forms.HiddenInput)
