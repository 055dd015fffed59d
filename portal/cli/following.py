"""Following jobs to their end: `tranche watch`, `wait` and `logs`."""

import json
from collections.abc import Collection, Iterator
from typing import Annotated

import typer

from budgets.units import counted, parse_duration
from portal.cli.job_words import event_line, headline, place
from portal.cli.output import AsJson, Exit, fail, print_aside, print_json, print_text
from portal.cli.remote import JobId, Token, Url, connected, jobs_completed

GAP = "--- some lines are missing here: it prints faster than its launcher reports"
_EXITS = {"failed": Exit.JOB_DID_NOT_COMPLETE, "stopped": Exit.JOB_STOPPED, "cancelled": Exit.JOB_CANCELLED}
"""Of several jobs, the first of these that any has ended with counts."""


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
                    print_text(json.dumps(event) if as_json else event_line(event))
            seen |= {(event["at"], event["title"]) for event in job["timeline"]}
            for standing in job["standings"][:1]:
                if blocker != (blocker := standing["blocker"]["code"]):
                    print_aside(f"{place(standing)} {standing['blocker']['text']}")
            if job["state"] == "held" and blocker != (blocker := "held"):
                print_aside(f"It is held, and waits for `tranche release {job_id}`.")
            if job["state"] == "blocked" and blocker != (blocker := job["why"][0]["answer"]):
                print_aside(blocker)
            if until_start and job["state"] == "running" and job["attempts"][-1]["started_at"]:
                return
    print_aside(headline(job))
    raise typer.Exit(0 if job["state"] == "completed" else Exit.JOB_DID_NOT_COMPLETE)


def wait(
    jobs: Annotated[list[int], typer.Argument(metavar="JOB...", min=1, max=2**53, autocompletion=jobs_completed)],
    timeout: Annotated[str | None, typer.Option(help="Give up after this long, like 2h. The jobs go on.")] = None,
    url: Url = "",
    token: Token = "",
    as_json: AsJson = False,
) -> None:
    """Wait for jobs or whole arrays. The exit status is 0 only if all their jobs complete."""
    with connected(url, token) as client:
        try:
            states = client.wait(*jobs, timeout_s=None if timeout is None else parse_duration(timeout))
        except TimeoutError as error:
            fail(error, Exit.TIMED_OUT)
    if as_json:
        print_json(states)
    else:
        print_text(", ".join(f"{counted(count, 'job')} {state}" for state, count in states.items()))
    raise typer.Exit(_exit_status(states))


def _exit_status(states: Collection[str]) -> int:
    return next((status for state, status in _EXITS.items() if state in states), 0)


def logs(
    job_id: JobId,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only this attempt. Default: all of them.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="To its end. It exits as `wait` does.")] = False,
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
                if each["number"] not in shown and len(attempts) > 1:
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
    if follow and job["state"] != "completed":
        print_aside(headline(job))
        raise typer.Exit(_exit_status([job["state"]]))


def lines_after(old: list[str], new: list[str]) -> Iterator[str]:
    """The lines that are new. Both are tails of one log, and either may begin in the middle of a line."""
    for shared in range(min(len(old), len(new)), 0, -1):
        if old[-shared].endswith(new[0]) and old[len(old) - shared + 1 :] == new[1:shared]:
            return iter(new[shared:])
    return iter([GAP, *new] if old and new else new)
