import pytest

from launchers.gpu_watch import GpuWatch, exporters
from launchers.inventory import Health, NodeReport
from launchers.journal import Journal, JournalledDriver
from launchers.node_health import FlapBackoff, RepairHook
from launchers.protocol import Decision, Work
from tests.installation import eventually
from tests.servers import metrics_of

WELL, DOWN = NodeReport("n1", 2), NodeReport("n1", 2, health=Health.DOWN)


class Cluster(JournalledDriver):
    inventory = start = give_notice = kill = None


def test_a_node_that_fails_once_is_back_at_once_and_one_that_flaps_stays_out():
    probation = FlapBackoff()

    def is_in_service(node, second):
        return probation.steadied([node], second)[0].health is Health.HEALTHY

    assert [is_in_service(DOWN, 0), is_in_service(WELL, 1)] == [False, True]
    assert not any(is_in_service(WELL if second % 40 >= 20 else DOWN, second) for second in range(40, 4000))
    assert [is_in_service(WELL, second) for second in (7000, 7600)] == [False, True]
    is_in_service(WELL, 40_000), is_in_service(DOWN, 40_001)
    assert is_in_service(WELL, 40_002)


def test_the_repair_hook_runs_once_for_each_outage_across_restarts_and_a_reason_stays_text(tmp_path):
    command, reason = ["sh", "-c", f'echo "$TRANCHE_NODE $TRANCHE_REASON" >> {tmp_path}/calls'], "$(fan) `x`"
    journal = Journal(tmp_path / "journal")

    def outage():
        hook = RepairHook(command, journal)
        eventually(lambda: hook.call_for({"n1": reason}, {"n1", "n2"}) or journal.recall("repaired"))
        return hook

    outage(), outage().call_for({}, set()), outage()
    assert (tmp_path / "calls").read_text() == f"n1 {reason}\n" * 2


@pytest.mark.parametrize(("busy", "idle"), [([0, 0], [1]), ([0, 50], []), ([0, None], []), ([0], []), (None, [])])
def test_where_it_is_not_known_which_gpu_a_job_holds_all_of_its_nodes_must_be_idle(tmp_path, exporter, busy, idle):
    driver = Cluster(Journal(tmp_path / "journal"))
    driver.journal.begin(Decision(1, "start", 1, Work(1, 1, 1, 60, True, []), ["n1"], 1)).started_s = 0
    exporter.text = metrics_of(busy) if busy else ""
    watch = GpuWatch(exporters(exporter.url), driver)
    watch.with_faults([WELL]), watch.read()
    assert [each.idle_gpus for each in watch.activities()] == idle


def test_a_node_whose_metrics_stop_keeps_its_fault(tmp_path, exporter):
    watch, healths = GpuWatch(exporters(f"{exporter.url}/{{node}}"), Cluster(Journal(tmp_path / "journal"))), []
    watch.with_faults([WELL])
    for exporter.text in (metrics_of([0, 0], xid=48), "", metrics_of([0, 0])):
        watch.read()
        healths.append(watch.with_faults([WELL])[0].health)
    assert healths == ["draining", "draining", "healthy"]
