"""An operator's bad day, with a real worker and launcher."""

from playwright.sync_api import expect

A_JOB_AND_A_TOKEN = """
from budgets.models import User
from portal.auth import tokens
from scheduling.clusters.inventory import find_cluster
from scheduling.jobs.submission import JobRequest, submit
work = JobRequest("language/pretraining", ["h100"], replicas=2, gpus_per_replica=8, command=["sleep", "1h"])
submit(actor=User.objects.get(username="researcher"), request=work)
print(tokens.issue_token(actor=User.objects.get(username="operator"), name="t", cluster=find_cluster("h100"))[1])
"""


def test_an_operator_stops_tests_and_returns_a_node_and_plans_maintenance(open_portal, page):
    portal = open_portal()
    portal.installation.start_launcher(portal.installation.python(A_JOB_AND_A_TOKEN))
    portal.sign_in("operator")
    portal.sees("Typical cycle")
    portal.go("h100")
    portal.fill(Colour_by="Programme")
    portal.sees("language 16 GPUs")

    page.locator('.rack a[title^="node001"]').click()
    portal.go("Emergency stop")
    portal.sees("It kills 1 job on 16 GPUs")
    portal.send("Stop them now", Reason="It smells of smoke")
    portal.sees("1 node is out of service", "It smells of smoke")
    portal.go("Pause")
    portal.send("Pause", Reason="The fire brigade is here")
    expect(page.locator("main")).to_contain_text("h100 is paused")

    portal.go("Nodes", "node001", "Run a test")
    portal.send("Start the test", Command="sleep 1")
    portal.sees("Passed")
    portal.send("Return to service")
    portal.go("Queue")
    expect(page.get_by_role("table")).to_contain_text("The fire brigade is here")
    portal.send("Resume")
    expect(page.locator(".rack .tone-protected")).to_have_count(16)

    page.set_viewport_size({"width": 375, "height": 700})
    page.emulate_media(color_scheme="dark")
    portal.go("Nodes", "Maintenance", "Plan maintenance")
    portal.fill(What="New cables", Nodes="node002")
    portal.sees("It takes 32 GPU-hours")
    portal.send("Plan it")
    portal.sees("The maintenance is planned")
    portal.go("Overview")
    portal.sees("New cables")
    page.get_by_role("navigation", name="Sections").get_by_role("link", name="Scorecard").click()
    portal.sees("Repairs without a person")
