from django import forms

from portal.pages.common.forms import moment_field
from portal.pages.common.stale_forms import EditForm


class RoundForm(EditForm):
    period = forms.TypedChoiceField(label="Quarter")
    deadline = moment_field(help_text="Requests for that quarter that come later go to managers as usual.")
    note = forms.CharField(max_length=500, required=False, help_text="Everyone is told of the round, with this note.")
