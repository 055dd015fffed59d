from django import forms

from portal.pages.common.forms import Form


class PriceForm(Form):
    cluster = forms.TypedChoiceField()
    per_gpu_hour = forms.DecimalField(label="Price of a GPU-hour", decimal_places=4)
    currency = forms.CharField(max_length=3, help_text="A code such as USD. All prices share it.")
    starts_on = forms.DateField(
        label="From",
        widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"),
        help_text="It holds until the cluster’s next price.",
    )
