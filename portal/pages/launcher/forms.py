from django import forms

from portal.pages.common.forms import Form, reason_field


class FenceForm(Form):
    reason = reason_field("Say why you are sure that nothing runs there any more.", required=True)


class ScopeForm(Form):
    name = forms.CharField(label="Slurm account or namespace", max_length=253)
    account = forms.TypedChoiceField(label="May charge", help_text="This project, or any below this programme.")
