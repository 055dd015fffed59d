from django import forms

from governance.sheets.grids import MAX_FILE_BYTES, MIB
from governance.sheets.reader import MAX_BUDGETS
from portal.pages.common.forms import Form


class UploadForm(Form):
    file = forms.FileField(
        label="Sheet",
        widget=forms.FileInput({"accept": ".xlsx,.xlsm,.csv,.tsv,.txt"}),
        help_text=f"XLSX or CSV, of at most {MAX_FILE_BYTES // MIB} MiB and {MAX_BUDGETS:,} budgets.",
    )
    period = forms.TypedChoiceField(label="Quarter", required=False, empty_value=None)
    sheet = forms.CharField(
        label="Name of the sheet", required=False, max_length=100, help_text="If several hold budgets."
    )
    decimal_mark = forms.ChoiceField(
        required=False, choices=[("", "As the figures show"), ("point", "Point: 1,234.5"), ("comma", "Comma: 1.234,5")]
    )
