"""A researcher's commands. They need only the server's address and a token."""

import uuid
from typing import Annotated, Any

import typer

from budgets.errors import Refusal
from budgets.units import format_gpu_hours, hours_figure, parse_duration
from portal.cli.output import AsJson, fail, print_json, print_table, print_text
from portal.cli.remote import DEFAULT_URL, Token, Url, connected

Clusters = Annotated[list[str] | None, typer.Option("--cluster", "-c", help="Repeat it for any of several.")]
JobId = Annotated[int, typer.Argument(metavar="JOB", min=1)]


def submit(
    project: Annotated[str, typer.Option("--project", "-p", help="A path such as language/pretraining.")],
    command: Annotated[list[str] | None, typer.Argument(help="What to run, after --.")] = None,
    cluster: Clusters = None,
    gpus: Annotated[int, typer.Option(help="For each replica.")] = 1,
    replicas: int = 1,
    min_runtime: Annotated[str | None, typer.Option(help="Its protection, like 90m; 0 is the free class.")] = None,
    job_class: Annotated[str | None, typer.Option("--class", help="batch, debug, session or free.")] = None,
    priority: Annotated[int, typer.Option(help="Higher goes first, inside the project only.")] = 0,
    resumable: Annotated[bool, typer.Option(help="Queue it again after a preemption.")] = True,
    retries: Annotated[int | None, typer.Option(help="How often to run it again after it fails.")] = None,
    cpus: Annotated[float, typer.Option(min=0, max=1e6, help="For each replica.")] = 0,
    memory_gib: Annotated[float, typer.Option(min=0, max=1e6, help="For each replica.")] = 0,
    label: Annotated[list[str] | None, typer.Option(help="KEY=VALUE that its nodes must have.")] = None,
    tolerate: Annotated[list[str] | None, typer.Option(help="A taint that its nodes may have.")] = None,
    env: Annotated[list[str] | None, typer.Option(help="NAME=VALUE for its environment.")] = None,
    image: str = "",
    name: str = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only tell its class and cost.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = "",
    as_json: AsJson = False,
) -> None:
    """Submit a job."""
    try:
        min_runtime_s = None if min_runtime is None else parse_duration(min_runtime)
    except Refusal as refusal:
        fail(refusal)
    request = {
        "project": project,
        "clusters": cluster,
        "name": name,
        "job_class": job_class,
        "replicas": replicas,
        "gpus_per_replica": gpus,
        "min_runtime_s": min_runtime_s,
        "priority": priority,
        "resumable": resumable,
        "retries": retries,
        "cpu_millis": round(cpus * 1000),
        "memory_mib": round(memory_gib * 1024),
        "labels": _pairs("--label", label),
        "tolerations": tolerate,
        "environment": _pairs("--env", env),
        "image": image,
        "command": command,
    }
    body = {field: value for field, value in request.items() if value is not None}
    with connected(url, token) as client:
        answer = client.call("POST", "jobs/quote" if dry_run else "jobs", body, idempotency_key=str(uuid.uuid4()))
    if as_json:
        return print_json(answer)
    if not dry_run:
        print_text(f"Submitted job {answer['job']['id']}: {client.url}/jobs/{answer['job']['id']}/")
    quote = answer if dry_run else answer["quote"]
    return print_text(quote["summary"], *(f"Note: {warning}" for warning in quote["warnings"]))


def jobs(
    project: Annotated[str | None, typer.Option("--project", "-p", help="Its jobs, rather than yours.")] = None,
    include_ended: Annotated[bool, typer.Option("--all", help="Those that have ended too.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 100,
    url: Url = DEFAULT_URL,
    token: Token = "",
    as_json: AsJson = False,
) -> None:
    """List your jobs, the newest first."""
    with connected(url, token) as client:
        query: dict[str, Any] = {"project": project} if project else {"owner": client.call("GET", "me")["username"]}
        page = client.call("GET", "jobs", limit=limit, state=[] if include_ended else ["queued", "running"], **query)
    if as_json:
        return print_json(page["results"])
    columns = {"id": "Job", "name": "Name", "project": "Project", "cluster": "Cluster", "job_class": "Class"}
    columns |= {"gpus": "GPUs", "state": "State"}
    print_table(list(columns.values()), [[job[key] for key in columns] for job in page["results"]])
    return print_text(f"These are the newest {limit}; --limit shows more.") if page["next"] else None


def why(job_id: JobId, url: Url = DEFAULT_URL, token: Token = "", as_json: AsJson = False) -> None:
    """Say why a job waits, and why it was started or stopped."""
    with connected(url, token) as client:
        job = client.call("GET", f"jobs/{job_id}")
    if as_json:
        return print_json(job)
    cost = sum(attempt["charged_gpu_seconds"] - attempt["refunded_gpu_seconds"] for attempt in job["attempts"])
    print_text(f"Job {job_id}: {job['state']}, {format_gpu_hours(cost)} so far. {job['end_reason']}".strip())
    for standing in job["standings"]:
        start = f" {'Promised' if standing['promised'] else 'Estimated'} start: {standing['starts_at']}."
        where = f"Place {standing['place']} on {standing['cluster']}"
        print_text(f"{where}. {standing['blocker']['text']}{start if standing['starts_at'] else ''}")
    decisions = [
        (each["at"], each["kind"], each["reason"]) for attempt in job["attempts"] for each in attempt["decisions"]
    ]
    notes = [(note["at"], "note", note["text"]) for note in job["notes"]]
    history = sorted([*decisions, *notes], key=lambda line: line[0])
    return print_text(*(f"{at}  {kind:6}  {text}" for at, kind, text in history))


def logs(
    job_id: JobId,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only this attempt. Default: all of them.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = "",
    as_json: AsJson = False,
) -> None:
    """Show the end of what a job has printed."""
    with connected(url, token) as client:
        job = client.call("GET", f"jobs/{job_id}")
    if "command" not in job:
        fail(f"What job {job_id} prints is only for the members of {job['project']}.")
    attempts = [each for each in job["attempts"] if attempt in (None, each["number"])]
    if attempt and not attempts:
        fail(f"Job {job_id} has no attempt {attempt}.")
    if as_json:
        return print_json([{key: each[key] for key in ("number", "state", "outcome", "log")} for each in attempts])
    for each in attempts:
        heading = [f"--- attempt {each['number']}: {each['outcome'] if each['ended_at'] else each['state']}"]
        print_text(*heading * (len(attempts) > 1), *each["log"].expandtabs().splitlines())
    return None if attempts else print_text(f"Job {job_id} has not started.")


def cancel(job_id: JobId, url: Url = DEFAULT_URL, token: Token = "", as_json: AsJson = False) -> None:
    """Cancel a job."""
    with connected(url, token) as client:
        job = client.call("POST", f"jobs/{job_id}/cancel")
    if as_json:
        return print_json(job)
    return print_text(f"Job {job_id} is {'being stopped' if job['state'] == 'running' else job['state']}.")


def budget(
    cluster: Annotated[str | None, typer.Option("--cluster", "-c", help="All together if left out.")] = None,
    period: Annotated[str, typer.Option(help="Such as 2027-Q1; the current one if left out.")] = "",
    url: Url = DEFAULT_URL,
    token: Token = "",
    as_json: AsJson = False,
) -> None:
    """Show every budget against its pace."""
    query: dict[str, Any] = {name: value for name, value in [("cluster", cluster), ("period", period)] if value}
    with connected(url, token) as client:
        paces = client.call("GET", "budgets", **query)
    if as_json:
        return print_json(paces)
    figures = [f"{name}_gpu_seconds" for name in ("budget", "used", "due", "obtainable")]
    rows = [
        [each["account"] or "(the lab)", *(hours_figure(each[key]) for key in figures), each["status"]]
        for each in paces
    ]
    return print_table(["GPU-hours of", "Budget", "Used", "Due by now", "Obtainable", "Pace"], rows)


def _pairs(option: str, items: list[str] | None) -> dict[str, str]:
    for item in items or ():
        if "=" not in item[1:]:
            fail(f"{option} takes NAME=VALUE, and “{item}” is not that.")
    return dict(item.split("=", 1) for item in items or ())
