"""A cluster's launcher: whether it answers, its tokens, and giving up on it."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from portal.pages.auth.tokens import token_panel
from portal.pages.common.forms import Form, ask, reason_field
from portal.pages.common.navigation import address, cluster_frame, launcher_state
from portal.pages.common.page import form_page
from portal.pages.common.shown import named, require_as_shown
from portal.templatetags.figures import counted
from scheduling.launcher import leases
from scheduling.models import Cluster


class FenceForm(Form):
    reason = reason_field("Say why you are sure that nothing runs there any more.", required=True)


@form_page
def launcher(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    context = cluster_frame(request.path, cluster) | {"state": launcher_state(cluster), "refresh_s": 5}
    if request.method == "POST":
        access.require_operator()
    if access.is_operator and not cluster.retired_at:
        context |= token_panel(request, access, cluster, "tranche launcher emulated   # or: kubernetes, slurm, local")
    return TemplateResponse(request, "launcher/launcher.html", context)


@form_page
def fence(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    access.require_operator()
    cluster, form = get_object_or_404(Cluster, name=name), FenceForm.of(request)
    jobs = named("job", cluster.attempts.filter(ended_at=None).order_by("job").values_list("job", flat=True))
    facts = {"The jobs that are written off": jobs}
    if form.is_valid():
        with form.showing_refusals():
            require_as_shown(request, facts)
            count = leases.fence_off(actor=access.user, cluster=cluster, **form.cleaned_data)
            messages.success(request, f"Wrote off {counted(count, 'attempt')} on {cluster}.")
            return redirect("launcher", name)
    lead = (
        f"It has {counted(len(jobs), 'job')}. They end as of its last heartbeat, and are queued again. "
        "If they are in fact still running, they may then run twice."
    )
    back = address("launcher", name)
    return ask(
        request,
        form,
        title=f"Give up on the launcher of {cluster}",
        submit="Give up",
        back=back,
        lead=lead,
        facts=facts,
    )
