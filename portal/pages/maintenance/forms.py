import re

from django import forms
from django.conf import settings

from budgets.errors import Refusal
from formats.errors import UnreadableFile
from formats.slurm.hostlist import expand_hostlist
from portal.job_input import parse_command
from portal.pages.common.forms import Form, ParsedField, duration_field, moment_field, reason_field, typed_duration
from scheduling.clusters import node_tests
from scheduling.models import Cluster, Window


def nodes_field(help_text: str) -> ParsedField:
    return ParsedField(_nodes, required=False, help_text=help_text)


def command_field(help_text: str) -> ParsedField:
    return ParsedField(parse_command, help_text=help_text)


def _nodes(text: str) -> list[str]:
    try:
        return expand_hostlist(re.sub(r"[\s,]+", ",", text).strip(","))
    except UnreadableFile as error:
        raise Refusal(f"These nodes cannot be read: {error}.") from None


class MaintenanceForm(Form):
    name = forms.CharField(label="What", max_length=100, help_text="Such as New firmware.")
    nodes = nodes_field("Such as node[001-004], node017. Empty means the whole cluster.")
    starts_at = moment_field(label="From")
    ends_at = moment_field(label="Until")
    reason = reason_field("Everyone can read it.")

    def window(self, cluster: Cluster) -> Window:
        terms = {name: self.cleaned_data[name] for name in ("starts_at", "ends_at")}
        name, nodes = self.cleaned_data["name"] or "Maintenance", self.cleaned_data["nodes"] or []
        kind = Window.Kind.MAINTENANCE
        return Window(cluster=cluster, name=name, kind=kind, nodes=nodes, time_zone=settings.TIME_ZONE, **terms)


class PauseForm(Form):
    reason = reason_field("Every waiting job gives it as the reason for its wait.", required=True)


class EmergencyForm(Form):
    where = forms.ChoiceField(
        label="Stop the work on",
        choices=[("nodes", "Some nodes"), ("cluster", "The whole cluster")],
        initial="nodes",
        widget=forms.RadioSelect,
    )
    nodes = nodes_field("Such as node[001-004], node017.")
    reason = reason_field("The people whose jobs are stopped will see it.", required=True)

    def named_nodes(self) -> list[str]:
        """Empty for the whole cluster. That takes an explicit choice, so a field left empty by mistake is refused."""
        if self.cleaned_data["where"] == "cluster":
            return []
        if not self.cleaned_data["nodes"]:
            raise Refusal("Name the nodes, or choose the whole cluster.", field="nodes")
        return list(self.cleaned_data["nodes"])


class NodeTestForm(Form):
    command = command_field("Such as dcgmi diag -r 3. The test passes if it exits with 0.")
    image = forms.CharField(max_length=500, required=False, help_text="For Kubernetes.")
    limit_s = duration_field(label="Time limit", initial=typed_duration(node_tests.DEFAULT_LIMIT_S))
