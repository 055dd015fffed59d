"""The jobs that hold GPUs without using them."""

from django.db.models import F, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse

from budgets import clock
from budgets.access import Access
from portal.pages.common.filters import numbered_page
from portal.pages.common.navigation import cluster_frame
from portal.pages.common.page import page
from scheduling.clusters.idleness import LONGEST_GAP
from scheduling.models import Cluster


@page
def idle_gpus(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    live = cluster.attempts.filter(ended_at=None)
    measured = live.filter(measured_at__gte=clock.now() - LONGEST_GAP)
    idle = measured.filter(idle_gpus__gt=0).select_related("job__owner", "job__project").defer("log")
    gpus = Sum(F("job__replicas") * F("job__gpus_per_replica"), default=0)
    context = {
        "sheet": numbered_page(request, idle.order_by("-idle_gpu_seconds", "pk")),
        **live.aggregate(held=gpus),
        **measured.aggregate(measured=gpus, idle=Sum("idle_gpus", default=0)),
        "refresh_s": 15,
    }
    return TemplateResponse(request, "clusters/idle.html", cluster_frame(request.path, cluster) | context)
