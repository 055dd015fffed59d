"""schemathesis on a demo lab, as an administrator and as a launcher: python -m benchmarks.fuzz_api [EXAMPLES]

Only the web runs, so nothing is delivered anywhere. Calls that look up a host, or end the token, are left out.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from benchmarks.faults.servers import free_port
from benchmarks.harness import TRANCHE, in_django, scratch, until
from portal.runtime.data_folder import DEMO_MARKER

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
LEFT_OUT = r"^(POST /api/v1/webhooks|DELETE /api/v1/tokens|.* /api/v1/launcher/)"
NAMED = """
[[operations]]
include-path-regex = "/clusters/"
parameters = { "path.name" = "b300", "path.node" = "b300-001" }
[parameters]
"path.id" = 3
"body.cluster" = "b300"
"body.clusters[*]" = "b300"
"body.project" = "language/evaluation"
"body.account" = "language/evaluation"
"body.period" = ""
"""
"""Random names are seldom found, so a second round names things that exist."""
_ADMIN = """
from budgets.models import User
from portal.auth.tokens import issue_token
print(issue_token(actor=User.objects.create(username="fuzzing-administrator", is_superuser=True), name="fuzz")[1])
"""


def answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz").is_success
    return False


def main(examples: int = 20) -> int:
    with scratch() as folder:
        (folder / DEMO_MARKER).touch()
        os.environ["TRANCHE_DATA"], port = str(folder), free_port()
        launcher, url = json.loads(subprocess.check_output([*TRANCHE, "prepare-demo"]))[0], f"http://127.0.0.1:{port}"
        (folder / DEMO_MARKER).unlink()
        (folder / "named.toml").write_text(NAMED)
        # The launcher goes first, because the administrator's calls can end its token.
        callers = {
            launcher: "--include-path-regex=/launcher/",
            in_django(folder, _ADMIN).strip(): f"--exclude-name-regex={LEFT_OUT}",
        }
        program, run = str(Path(sys.executable).with_name("schemathesis")), ["run", f"{url}/api/v1/openapi.json"]
        run += [f"--checks={CHECKS}", f"--max-examples={examples}", "--phases=fuzzing", "--seed=0"]
        with subprocess.Popen([*TRANCHE, "service", "web", f"--port={port}"]) as web:
            try:
                until(lambda: answers(url))
                return max(
                    subprocess.call([program, *named, *run, f"-HAuthorization: Bearer {token}", part], cwd=folder)
                    for token, part in callers.items()
                    for named in ([], ["--config-file=named.toml"])
                )
            finally:
                web.terminate()


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:2])))
