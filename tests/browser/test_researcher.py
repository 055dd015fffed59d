"""A researcher in the browser and in the terminal, with real workers and an emulated cluster."""

import json
import re
import subprocess

from tests.installation import TRANCHE

LAUNCHER = """
from budgets.models import User; from portal.auth import tokens; from scheduling.models import Cluster
operator = User.objects.get(username="operator")
print(*(tokens.issue_token(actor=operator, name="t", cluster=each)[1] for each in Cluster.objects.all()))
"""


def test_from_login_through_preview_and_array_to_why_and_search(open_portal, page):
    portal = open_portal()
    site = portal.installation
    site.start_launcher(site.python(LAUNCHER))
    with subprocess.Popen(
        [*TRANCHE, "login", site.url, "--no-browser"], env=site.environment, stderr=subprocess.PIPE, text=True
    ) as login:
        code, link = re.search(r"\d{6}", login.stderr.readline())[0], login.stderr.readline().strip()
        page.goto(link)
        portal.send("Sign in", Username="researcher", Password="a long test password")
        portal.sees("Go on only if you have just run")
        portal.send("Sign it in", The_code_in_your_terminal=code)
        assert login.wait(60) == 0
    done = site.tranche("submit", "-c", "h100", "--replicas=2", "--gpus=7", "--json", "--", "sleep", "3000")
    large = json.loads(done.stdout)["job"]["id"]
    assert site.tranche("watch", large, "--until-start").returncode == 0

    portal.go("Home", "Submit a job")
    portal.fill(GPUs_per_replica="4", Command="sleep 3000")
    portal.sees("What would start sooner", "With 1 GPU", "On b200")
    page.get_by_role("button", name="Use: With 1 GPU").click()
    page.get_by_text("An array, for a sweep").click()
    portal.fill(Sweep="LR=1,2,3,4,5")
    portal.sees("5 jobs.", "There is room for it now.")
    portal.go("Clusters")
    page.go_back()
    portal.sees("5 jobs.", "There is room for it now.")
    portal.send("Submit the job")
    portal.sees("0 of 5 jobs have completed", "Running 2 jobs")
    page.get_by_label(f"Job {large + 5}").check()
    portal.send("Hold")
    portal.sees("Held 1 job.")

    page.keyboard.press("/")
    page.keyboard.type(f"{large + 4}\n")
    portal.sees("Why is it waiting?", "What you can do")
    portal.go("Number 2 on h100")
    portal.sees("2 jobs of language/pretraining are waiting")
    portal.go("Fair-share")
    portal.sees("A score is the hours used")
    portal.sign_in("manager")
    page.goto(f"{site.url}/jobs/{large + 4}/")
    portal.go("Number 2 on h100")
    page.get_by_label(f"Move job {large + 4} first").click()
    portal.sees("that one has priority 1, and this one 0")
    portal.go(f"{large + 4}")
    page.get_by_role("listitem").filter(has_text="Allowed on b200 too").get_by_role("link").click()
    portal.send("Change")
    portal.sees("It is running on b200")
