from datetime import timedelta

from budgets import clock
from scheduling.clusters.drains import set_drain
from scheduling.models import Window
from tests.portal.roles import EVERYONE, OPERATORS


def calls(lab, made):
    spare = lab.add_cluster("spare", nodes=1)
    set_drain(actor=lab.operator, node=spare.nodes.get(), reason="r")
    span = {"starts_at": clock.now() + timedelta(days=5), "ends_at": clock.now() + timedelta(days=6)}
    one, node, drained = "clusters/{name}", "clusters/{name}/nodes/{node}", "clusters/spare/nodes/node001"
    stop = {"whole_cluster": True, "reason": "r"}
    return {
        "GET scorecard": (EVERYONE, "scorecard", None),
        **{
            f"GET {one}/{part}": (EVERYONE, f"clusters/h100/{part}", None)
            for part in ("map", "timeline", "maintenance")
        },
        **{f"GET {node}/{part}": (EVERYONE, f"{drained}/{part}", None) for part in ("tests", "outages")},
        f"POST {one}/maintenance/preview": (OPERATORS, "clusters/h100/maintenance/preview", span),
        f"PUT {one}/pause": (OPERATORS, "clusters/h100/pause", {"reason": "r"}),
        f"DELETE {one}/pause": (OPERATORS, "clusters/h100/pause", None),
        f"POST {one}/emergency-stop": (OPERATORS, "clusters/h100/emergency-stop", stop),
        f"PATCH {one}": (OPERATORS, "clusters/spare", {"name": "a100"}),
        f"PUT {one}/retirement": (OPERATORS, "clusters/spare/retirement", {"reason": "r"}),
        f"DELETE {one}/retirement": (OPERATORS, "clusters/spare/retirement", None),
        f"POST {node}/tests": (OPERATORS, f"{drained}/tests", {"command": ["true"]}),
    }


def visits(lab, made):
    span = {"starts_at": clock.now() + timedelta(days=50), "ends_at": clock.now() + timedelta(days=51)}
    repair = Window.objects.create(cluster=lab.cluster, name="r", kind="maintenance", gpus=16, time_zone="UTC", **span)
    unused = lab.add_cluster("unused", nodes=1)
    return {
        "scorecard": ([], EVERYONE, None),
        **dict.fromkeys(["cluster-scorecard", "maintenance"], (["h100"], EVERYONE, None)),
        **dict.fromkeys(["plan-maintenance", "pause", "emergency-stop"], (["h100"], OPERATORS, OPERATORS)),
        "planned-maintenance": (["h100", repair.pk], EVERYONE, None),
        **dict.fromkeys(["edit-cluster", "retire-cluster"], ([unused.name], OPERATORS, OPERATORS)),
        "bring-back-cluster": (["h100"], None, OPERATORS),
        "unpause": (["h100"], None, OPERATORS),
        "test-node": (["h100", lab.cluster.nodes.first().pk], OPERATORS, OPERATORS),
    }
