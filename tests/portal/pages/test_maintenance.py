import re

from scheduling.models import Job
from tests.lab import HOUR


def preview(visitor, path, **fields):
    return visitor.client.post(path, fields, headers={"HX-Request": "true"}).text


def test_an_emergency_stop_is_previewed_and_never_widens_by_an_empty_field(lab, visitor):
    job, operator, form = lab.run(gpus=8), visitor("operator"), "/clusters/h100/emergency-stop/"
    lab.wait(minutes=30)
    assert "refunds about <strong>4 GPU-hours" in preview(operator, form, where="nodes", nodes="node[001-002]")
    refused = operator.send(form, where="nodes", nodes=" ", reason="Water on the floor")
    assert "Name the nodes, or choose the whole cluster" in refused
    assert 'value="Water on the floor"' in refused
    assert not job.attempts.get().killed_at
    done = operator.send(form, where="cluster", reason="Water on the floor")
    assert "Told 1 job to stop" in done
    assert "h100 is paused" in done
    assert "h100 is paused" not in operator.send("/clusters/h100/unpause/")


def test_maintenance_shows_what_it_takes_before_and_after_it_is_planned(lab, visitor):
    lab.set_hours({lab.pretraining: 12 * 90 * 24})
    lab.run(gpus=8, min_runtime_s=3 * HOUR)
    operator, form = visitor("operator"), "/clusters/h100/maintenance/new/"
    early = {"name": "Firmware", "nodes": "node001", "starts_at": "2027-01-01T02:00", "ends_at": "2027-01-01T06:00"}
    assert "can start at 2027-01-01 03:10" in preview(operator, form, **early)
    assert "budgets lose <strong>16</strong>" in preview(operator, form, **early)
    assert "no node named node009" in preview(operator, form, **early | {"nodes": "node009"})
    assert "could not open on time" in operator.send(form, **early)
    page = operator.edit(form, name="Firmware")
    assert "It takes <strong>64 GPU-hours</strong>" in page
    assert re.search(r">pretraining</a>\s*</th>\s*<td[^>]*>48<", page)
    assert "Fri 1 Jan 2027 04:00 to 08:00" in visitor("researcher").read("/clusters/h100/maintenance/")


def test_a_drained_node_is_tested_and_shows_the_result(lab, visitor):
    operator, node = visitor("operator"), f"/clusters/h100/nodes/{lab.cluster.nodes.first().pk}/"
    assert "Drain node001 first" in operator.edit(f"{node}test/", command="burn")
    operator.send(f"{node}drain/", reason="A fan.")
    assert "No closing quotation" in operator.edit(f"{node}test/", command="burn 'all")
    assert "being tested" in operator.edit(f"{node}test/", command="burn 'all gpus'", limit_s="1.5h")
    job = Job.objects.get()
    assert (job.command, job.node_test.limit_s) == (["burn", "all gpus"], 5400)
    lab.report(job, "started")
    for path in (f"/jobs/{job.pk}/", "/jobs/", "/clusters/h100/?colour=programme"):
        assert str(job.pk) in operator.read(path)
    lab.report(job, "ended")
    assert "Passed" in operator.read(node)
