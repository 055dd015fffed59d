"""Following jobs: `tranche jobs`, `why`, `watch` and `logs`."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated, Any

import typer

from budgets.units import format_gpu_hours
from portal.cli import job_file
from portal.cli.output import (
    AsJson,
    Exit,
    fail,
    local_time,
    print_aside,
    print_json,
    print_table,
    print_text,
    relative_time,
    start_range,
)
from portal.cli.remote import JobId, Project, Token, Url, connected
from tranche import Client
from tranche.records import Advice, Job, JobDetails, Standing, TimelineEvent

MOST_FOLDED = 5000
"""An array is one line, so a list reads up to this many more jobs than it has lines."""
_COMMANDS = {
    "release": "tranche release {id}",
    "change": "tranche change {id} {flags}",
    "upgrade": "tranche upgrade {id} {protection}",
    "resubmit": "tranche submit {flags}",
    "logs": "tranche logs {id}",
    "ask": "{url}/requests/new/?cluster={cluster}",
    "shares": "{url}/clusters/{cluster}/fair-share/",
}


def jobs(
    project: Project = None,
    array: Annotated[int | None, typer.Option(min=1, help="The jobs of this array.")] = None,
    include_ended: Annotated[bool, typer.Option("--all", "-a", help="Those that have ended too.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=100_000)] = 100,
    url: Url = "",
    token: Token = "",
    as_json: AsJson = False,
) -> None:
    """List your jobs, or a project's, the newest first. In the table an array is one line, with its totals."""
    with connected(url, token) as client:
        query: dict[str, Any] = {"project": project, "array": array}
        query["owner"] = None if project or array else client.me()["username"]
        query["state"] = [] if include_ended or array else ["queued", "held", "running"]
        every = client.jobs(**query)
        lines = every if as_json or array else _one_of_each_array(islice(every, limit + MOST_FOLDED))
        found = list(islice(lines, limit + 1))
        if as_json:
            return print_json(found[:limit])
        if not found and array:
            fail(f"There is no array {array}{f' in {project}' if project else ''}.")
        if not found:
            return print_aside("No jobs." if include_ended else "Nothing runs or waits. --all shows what has ended.")
        whose = ["Owner"] * (not query["owner"])
        rows = [
            [
                *(_of_array(client, job) if job["array"] and not array else _of_job(job)),
                *(job["project"], *[job["owner"]] * len(whose), relative_time(job["submitted_at"])),
            ]
            for job in found[:limit]
        ]
        has_more = len(found) > limit or next(every, None)
    print_table(["Job", "Name", "State", "Class", "GPUs", "Cluster", "Project", *whose, "Submitted"], rows)
    return print_aside(f"These are the newest {len(rows)}; --limit shows more.") if has_more else None


def _one_of_each_array(found: Iterable[Job]) -> Iterator[Job]:
    seen: set[int] = set()
    for job in found:
        if (key := job["array"] or job["id"]) not in seen:
            seen.add(key)
            yield job


def _of_job(job: Job) -> list[object]:
    return [job["id"], job["name"][:40], job["state"], job["job_class"], job["gpus"], job["cluster"]]


def _of_array(client: Client, member: Job) -> list[object]:
    totals = client.array(member["id"])
    name = f"{totals['name'][:24]} (array of {totals['jobs']:,})".strip()
    states = ", ".join(f"{count:,} {state}" for state, count in totals["states"].items())
    return [totals["array"], name, states, ", ".join(totals["classes"]), totals["gpus"], ", ".join(totals["clusters"])]


def why(job_id: JobId, url: Url = "", token: Token = "", as_json: AsJson = False) -> None:
    """Say why a job waits or was stopped, and what you can do about it."""
    with connected(url, token) as client:
        job = client.job(job_id)
    if as_json:
        return print_json(job)
    print_text(_headline(job), *(f"  {_place(standing)}" for standing in job["standings"]))
    for each in job["why"]:
        print_text("", each["question"], f"  {each['answer']}")
        for advice in each["advice"]:
            command = _command_for(advice, job, client.url)
            print_text(f"  - {advice['text']}", *[f"      {command}"] * bool(command and "command" in job))
    return print_text("", *map(_line, job["timeline"]))


def watch(
    job_id: JobId,
    until_start: Annotated[bool, typer.Option("--until-start", help="End as soon as it runs.")] = False,
    url: Url = "",
    token: Token = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Follow a job to its end. The exit status is 0 only if it completes."""
    seen: set[tuple[str, str]] = set()
    blocker = ""
    with connected(url, token) as client:
        for job in client.watch(job_id):
            for event in job["timeline"]:
                if (event["at"], event["title"]) not in seen:
                    print_text(json.dumps(event) if as_json else _line(event))
            seen |= {(event["at"], event["title"]) for event in job["timeline"]}
            for standing in job["standings"][:1]:
                if blocker != (blocker := standing["blocker"]["code"]):
                    print_aside(f"{_place(standing)} {standing['blocker']['text']}")
            if job["state"] == "held" and blocker != (blocker := "held"):
                print_aside(f"It is held, and waits for `tranche release {job_id}`.")
            if until_start and job["state"] == "running" and job["attempts"][-1]["started_at"]:
                return
    print_aside(_headline(job))
    raise typer.Exit(0 if job["state"] == "completed" else Exit.JOB_DID_NOT_COMPLETE)


def logs(
    job_id: JobId,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only this attempt. Default: all of them.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    url: Url = "",
    token: Token = "",
    as_json: AsJson = False,
) -> None:
    """Show the end of what a job has printed."""
    shown: dict[int, list[str]] = {}
    with connected(url, token) as client:
        for job in client.watch(job_id) if follow else [client.job(job_id)]:
            if "command" not in job:
                fail(f"What job {job_id} prints is only for the members of {job['project']}.")
            attempts = [each for each in job["attempts"] if attempt in (None, each["number"])]
            for each in () if as_json else attempts:
                if each["number"] not in shown and (len(attempts) > 1):
                    state = each["outcome"] if each["ended_at"] else each["state"]
                    print_text(f"--- attempt {each['number']}: {state}")
                is_whole = not follow or each["ended_at"] or each["log"].endswith("\n")
                lines = each["log"].expandtabs().splitlines()[: None if is_whole else -1]
                print_text(*lines_after(shown.get(each["number"], []), lines))
                shown[each["number"]] = lines
    if attempt and not attempts:
        fail(f"Job {job_id} has no attempt {attempt}.")
    if as_json:
        keys = ("number", "state", "outcome", "log")
        print_json([{key: value for key, value in each.items() if key in keys} for each in attempts])
    elif not any(shown.values()):
        print_aside(f"Job {job_id} has {'printed nothing' if attempts else 'not started'}.")


def lines_after(old: list[str], new: list[str]) -> Iterator[str]:
    """The lines that are new. Both are tails of one log, and either may begin in the middle of a line."""
    for shared in range(min(len(old), len(new)), 0, -1):
        if old[-shared].endswith(new[0]) and old[len(old) - shared + 1 :] == new[1:shared]:
            return iter(new[shared:])
    return iter(new)


def _command_for(advice: Advice, job: JobDetails, url: str) -> str:
    flags = job_file.as_flags(advice["changes"]) or f"--like {job['id']} --dry-run"
    protection = job_file.typed_duration(advice["changes"].get("min_runtime_s", 0))
    cluster = job["standings"][0]["cluster"] if job["standings"] else job["cluster"]
    command = _COMMANDS.get(advice["step"], "")
    return command.format(id=job["id"], url=url, cluster=cluster, flags=flags, protection=protection)


def _headline(job: JobDetails) -> str:
    name, cost = f" ({job['name']})" if job["name"] else "", format_gpu_hours(job["cost_gpu_seconds"])
    verb = {"completed": "has", "failed": "has", "cancelled": "was", "stopped": "was"}.get(job["state"], "is")
    name += f" of array {job['array']}" if job["array"] else ""
    return f"Job {job['id']}{name} {verb} {job['state']}, and has cost {cost}. {job['end_reason']}".strip()


def _place(standing: Standing) -> str:
    kind = "promised" if standing["promised"] else "estimated"
    start = f"{kind} to start {relative_time(standing['starts_at'])}" if standing["starts_at"] else "no start in sight"
    start += f" ({start_range(standing)})" if standing["starts_at"] and not standing["promised"] else ""
    return f"Number {standing['place']} on {standing['cluster']}, {start}."


def _line(event: TimelineEvent) -> str:
    return f"{local_time(event['at'])}  {event['title']}{'. ' * bool(event['text'])}{event['text']}"
