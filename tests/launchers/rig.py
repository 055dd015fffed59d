"""A real installation with the small lab in it, for a real launcher to talk to."""

import json

import httpx

from tests.installation import eventually

_FOUND = """
import json
from portal import tokens
from scheduling import clusters, payers
from governance.plans import edits
from budgets.accounts import find_account
from tests.lab import Lab
lab = Lab(None)
cluster = clusters.create_cluster(actor=lab.operator, name="real", nodes=clusters.identical_nodes(2, 8))
lab.publish(*edits.contract(cluster, {terms!r}))
for name, path in {scopes!r}:
    payers.map_scope(actor=lab.operator, cluster=cluster, name=name, account=find_account(path))
for username in {members!r}:
    lab.person(username, lab.root, "member")
secrets = {{"launcher": tokens.issue_token(actor=lab.operator, name="t", cluster=cluster)[1]}}
print(json.dumps(secrets | {{"admin": tokens.issue_token(actor=lab.admin, name="t")[1]}}))
"""


class Rig:
    """Its cluster is named `real`. Notice is short, and the launcher's first inventory replaces its nodes."""

    def __init__(self, machine, rootpath, *, scopes=(), members=(), **terms):
        machine.environment["PYTHONPATH"] = str(rootpath)
        self.installation = machine.start()
        terms = {"notice_s": 3, "free_notice_s": 3, **terms}
        self.secrets = json.loads(
            machine.python(_FOUND.format(terms=terms, scopes=list(scopes), members=list(members)))
        )
        headers = {"Authorization": f"Bearer {self.secrets['admin']}"}
        self.http = httpx.Client(base_url=f"{machine.url}/api/v1/", headers=headers, trust_env=False, timeout=60)

    def launch(self, kind, *options, **environment):
        """Start a launcher, which keeps its records across restarts. Returns its process."""
        return self.installation.spawn(
            "launcher", kind, *options, TRANCHE_TOKEN=self.secrets["launcher"], **environment
        )

    def api(self, method, path, body=None, **query):
        response = self.http.request(method, path, json=body, params=query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def submit(self, project="language/pretraining", **details):
        return self.api("POST", "jobs", {"project": project, "clusters": ["real"], **details})["job"]["id"]

    def job(self, job_id):
        return self.api("GET", f"jobs/{job_id}")

    def jobs(self):
        """The oldest first."""
        return self.api("GET", "jobs")["results"][::-1]

    def nodes(self):
        return {node["name"]: node for node in self.api("GET", "clusters/real/nodes") if node["health"] != "missing"}

    def until(self, job_id, condition):
        """The job, once the condition holds for it."""
        return eventually(lambda: condition(job := self.job(job_id)) and job)

    def check_ledger(self):
        assert "all agree" in self.installation.tranche("check-ledger").stdout
