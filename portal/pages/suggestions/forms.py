from django import forms

from budgets.models import Account
from planning.suggestions import SuggestionRules
from portal.pages.common.forms import Form, gpu_hours_field


class RulesForm(Form):
    floor = gpu_hours_field(label="Floor for every project", required=False, help_text="GPU-hours, such as 500.")
    reserve_percent = forms.IntegerField(label="Keep back, in %", min_value=0, max_value=99)
    keep_totals = forms.BooleanField(label="Keep programmes’ set totals", required=False)
    plan = forms.TypedChoiceField(label="Put it into", required=False, empty_value=None)

    def add_line(self, account: Account, *, is_shown: bool) -> None:
        """Add an account's floor and lock. Values typed on another page of the table are kept in hidden fields."""
        for kind, label in (("floor", f"Floor for {account}"), ("lock", f"Lock {account} at")):
            if is_shown or self.data.get(f"{kind}-{account.pk}"):
                widget = forms.TextInput({"aria-label": label}) if is_shown else forms.HiddenInput()
                self.fields[f"{kind}-{account.pk}"] = gpu_hours_field(required=False, widget=widget)

    def rules(self) -> SuggestionRules:
        data = self.cleaned_data
        floors, locks = self._by_account("floor-"), self._by_account("lock-")
        return SuggestionRules(data["floor"] or 0, floors, locks, data["reserve_percent"], data["keep_totals"])

    def _by_account(self, prefix: str) -> dict[int, int]:
        typed = ((name, value) for name, value in self.cleaned_data.items() if value is not None)
        return {int(name.removeprefix(prefix)): value for name, value in typed if name.startswith(prefix)}
