import json
import re
from datetime import timedelta

from django.core.files.uploadedfile import SimpleUploadedFile

from budgets import clock
from budgets.periods import current_period
from governance import manual_refunds
from scheduling.models import Cluster
from tests.lab import HOUR


def test_a_quarter_is_previewed_and_closed_and_a_late_refund_shows_beside_its_frozen_figures(lab, visitor):
    lab.wait(days=80)
    Cluster.objects.update(metered_until=clock.now())
    lab.set_hours({lab.pretraining: 1000})
    first, job, leader = current_period(), lab.use(lab.pretraining, 2, 8 * 24), visitor("leader")
    lab.pace(lab.root)
    [(low, high)] = re.findall(r"Likely (\d+) to (\d+)", leader.read(f"/accounts/{lab.pretraining.pk}/"))
    assert int(low) < 480 < int(high)
    assert "Closing would carry <strong>520</strong>" in leader.read("/quarters/2027-Q1/", policy="all")

    lab.traveller.move_to(first.ends_at + timedelta(hours=1))
    assert "2027-Q2 has no plan for h100" in visitor("manager").read("/")
    address = "/quarters/2027-Q1/?policy=capped&cap_percent=30"
    stale = json.dumps({"What is carried over": "1 GPU-hour"})
    assert "and is now “300 GPU-hours”" in leader.send(address, reason="r", shown_facts=stale)
    assert "<strong>300</strong> were carried" in leader.open(address)(reason="r")

    manual_refunds.refund(actor=lab.leader, job=job, gpu_seconds=17 * HOUR, reason="A bad image")
    for path in ("/quarters/", "/quarters/2027-Q1/", "/budgets/?period=2027-Q1"):
        text = leader.read(path)
        assert (">384<" in text, ">−17<" in text) == (True, True)
    assert "A bad image" in leader.read("/ledger/", period="2027-Q1", kind="adjustment")


def test_an_upload_lists_its_faults_or_says_that_nothing_differs_or_leads_to_a_draft(lab, visitor):
    def send(rows):
        file = SimpleUploadedFile("q2.csv", f"project;cluster;gpu_hours\n{rows}".encode())
        return visitor("leader").send("/plans/upload/", file=file)

    assert "2 cells must be corrected" in send("language/evals;h100;1.500\nnobody;h100;1")
    assert "Nothing differs" in send("language/evals;h100;0")
    text = send("language/evals;h100;1.500,0\nTotal;;7")
    assert all(each in text for each in ("Budgets from q2.csv", "1,500 GPU-hours", "The total in C3 is 7"))
