import json

HISTORY = """\
JobIDRaw|Account|User|Start|Elapsed|AllocTRES
1|optics|ada|2025-04-01T01:00:00|02:00:00|cpu=8,gres/gpu=4
2|lost|ada|2025-04-01T01:00:00|01:00:00|cpu=8,gres/gpu=1
"""
SET_UP = """
from budgets.people import create_first_administrator
create_first_administrator(lab_name="Lab", username="admin", password="a long test password")
"""
PUBLISH = """
from budgets.models import *; from governance.plans import edits, publishing; from scheduling.models import *
hours = edits.hours(Cluster.objects.get(), Account.objects.get(name="optics").pk, 3600)
publishing.publish_now(actor=User.objects.get(username="admin"), title="A plan", edits=[hours], period=None)
print(*LedgerEntry.objects.filter(is_outside=True).order_by("pk").values_list("budget__period__name", "gpu_seconds"))
"""


def test_a_slurm_site_imports_its_accounts_and_history_and_exports_its_budgets(machine):
    files = {
        "hpc": "NODELIST|STATE|GRES\ng1|idle|gpu:8\n",
        "tree": "Account|ParentName|User\noptics|root|\noptics||ada\n",
    }
    for name, text in (files | {"jobs": HISTORY}).items():
        (machine.folder / name).write_text(text)
    assert (
        json.loads(machine.tranche("inspect", "jobs", "--json").stdout).items() >= {"jobs": 2, "gpu_hours": 9}.items()
    )
    machine.tranche("import", "hpc")
    assert "has not been set up" in machine.tranche("import", "tree").stderr
    machine.python(SET_UP)
    assert machine.tranche("import", "tree").stdout.startswith("New accounts: 1; people: 1; roles: 1")
    assert "no time zone" in machine.tranche("import", "jobs", "--time-zone=Paris").stderr
    done = machine.tranche("import", "jobs", "--cluster=hpc", "--time-zone=Europe/Paris", "--json")
    assert (json.loads(done.stdout)["charged_gpu_hours"], done.stderr.endswith(": 1, in lost.\n")) == (8, True)
    assert machine.python(PUBLISH) == "('2025-Q1', -14400) ('2025-Q2', -14400)"
    assert "Account - 'optics':Fairshare=1:GrpTRESMins=gres/gpu=60\n" in machine.tranche("export", "sacctmgr").stdout
    assert machine.tranche("check-ledger").returncode == 0
    (machine.folder / "sheet").write_text("project,cluster,gpu_hours\noptics,hpc,40\n")
    assert "-> 40 GPU-hours\nMade draft plan" in machine.tranche("import", "sheet").stdout
