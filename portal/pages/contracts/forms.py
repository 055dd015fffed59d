from collections.abc import Callable, Mapping

from django import forms

from budgets.units import exact_hours
from portal.pages.common.forms import duration_field, gpu_hours_field, typed_duration
from portal.pages.common.stale_forms import EditForm
from portal.pages.plans.forms import PlannedForm
from scheduling.clusters.contracts import TERMS

MEANINGS = {
    "longest_protection_s": "The longest minimum runtime that a batch job may ask for. It earns no extra hours.",
    "default_protection_s": "For a job that names no minimum runtime. It is lowered with the longest protection.",
    "longest_limit_s": "A job from Slurm or Kubernetes that has not agreed to preemption runs to its own time limit. "
    "With a longer one than this, it waits and is told why.",
    "default_limit_s": "For such a job without a time limit. It is lowered with the longest run.",
    "long_entitlement_percent": "Such a job is long if its limit is beyond the longest protection. "
    "It waits while its project’s long jobs hold this much.",
    "long_cluster_percent": "It also waits while all long jobs together hold this much.",
    "idle_warning_s": "Its owner is warned once all of a job’s GPUs have been measured as idle for this long. "
    "From then on, any job that waits can take them unless it is protected.",
    "idle_limit_s": "It then loses its protection, or if it has none is stopped. With 0 it stays while nobody waits.",
    "notice_s": "The time that a preempted job has to save its work.",
    "free_notice_s": "Free jobs fill idle GPUs, and must leave them this quickly.",
    "debug_gpus": "Debug jobs go first, so they are kept small.",
    "debug_limit_s": "A debug job ends at this limit.",
    "debug_daily_gpu_seconds": "In GPU-hours, over any 24 hours.",
    "session_gpus": "Sessions are for interactive work.",
    "session_limit_s": "It can be renewed if its project would win the GPUs again.",
    "sessions_per_person": "Running or waiting at once.",
}


class ContractForm(EditForm, PlannedForm):
    def add_terms(self, own: Mapping[str, int | None], inherited: Mapping[str, int] | None) -> None:
        """For an override, a field that is left empty inherits."""
        for name, term in TERMS.items():
            field, typed = _input_for(name)
            initial = "" if (value := own[name]) is None else typed(value)
            self.fields[name] = field(
                label=term.label, help_text=MEANINGS[name], required=not inherited, initial=initial
            )
            if inherited:
                self.fields[name].widget.attrs["placeholder"] = typed(inherited[name])


def _input_for(term: str) -> tuple[Callable[..., forms.Field], Callable[[int], str]]:
    """The kind of field for a term, and how a value is written in it."""
    if term.endswith("_gpu_seconds"):
        return gpu_hours_field, exact_hours
    return (duration_field, typed_duration) if term.endswith("_s") else (forms.IntegerField, str)
