from django import forms

from budgets.access import Access
from governance.models import Movement
from portal.pages.common.forms import Form, gpu_hours_field, moment_field, reason_field

Kind = Movement.Kind
UNALLOCATED = "unallocated"


class MoveForm(Form):
    cluster = forms.TypedChoiceField()
    period = forms.TypedChoiceField(label="Quarter")
    source = forms.ChoiceField(label="From")
    target = forms.TypedChoiceField(label="To", coerce=int)
    gpu_seconds = gpu_hours_field(label="GPU-hours", help_text="Such as 12k, or 64 GPUs for 3 weeks.")
    ends_at = moment_field(label="Until")
    reason = reason_field("It is kept in the ledger, where everyone can read it.", required=True)

    def offer_to(self, access: Access, kind: str) -> None:
        tree = access.tree
        own = [each for top in access.managed for each in tree.subtree(top) if not each.is_archived]
        sources = [
            (each.pk, each if each.is_project else f"Reserve of {each}")
            for each in own
            if not (kind == Kind.TOP_UP and each.is_project) and not (kind == Kind.GIVE_BACK and each == tree.root)
        ]
        anew = (
            [(UNALLOCATED, "Unallocated capacity")] if access.is_leader and kind in (Kind.TRANSFER, Kind.TOP_UP) else []
        )
        self.offer("source", [("", "Choose…"), *anew, *sources])
        takers = (each for each in tree.in_order if not each.is_archived and (each.is_project or kind == Kind.TRANSFER))
        self.offer(
            "target",
            [("", "Choose…"), *((each.pk, each if each.is_project else f"Reserve of {each}") for each in takers)],
        )
        if kind == Kind.GIVE_BACK:
            del self.fields["target"]
        if kind not in Movement.TEMPORARY:
            del self.fields["ends_at"]


class RefundForm(Form):
    gpu_seconds = gpu_hours_field(label="GPU-hours")
    reason = reason_field("It is kept in the ledger, where everyone can read it.", required=True)
