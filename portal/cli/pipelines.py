"""Submitting the pipeline of a job file."""

import re
from typing import Any, cast

from portal.cli.output import fail, print_aside, print_json, print_text
from tranche import ApiError, Client, NotSignedIn, Unreachable
from tranche.records import JobRequest


def submit(client: Client, steps: list[dict[str, Any]], *, dry_run: bool, as_json: bool) -> None:
    names, requests = [step["name"] for step in steps], cast(list[JobRequest], steps)
    try:
        quotes = client.preview_pipeline(requests)
        numbers = [] if dry_run else client.submit_pipeline(requests)
    except (NotSignedIn, Unreachable):
        raise
    except ApiError as error:
        fail(re.sub(r"\bjobs\.(\d+)", lambda found: names[int(found[1])], str(error), count=1))
    if as_json:
        by_name = dict(zip(names, numbers, strict=False))
        return print_json({"jobs": by_name, "quotes": dict(zip(names, quotes, strict=True))})
    if numbers:
        print_text(f"Submitted the pipeline: {client.url}/jobs/{numbers[0]}/")
    for index, (name, quote) in enumerate(zip(names, quotes, strict=True)):
        number = f" is {'array' if quote['jobs'] > 1 else 'job'} {numbers[index]}" if numbers else ""
        print_text("", f"{name}{number}. {quote['waiting_for']}".strip(), f"  {quote['summary']}")
    for warning in dict.fromkeys(warning for quote in quotes for warning in quote["warnings"]):
        print_aside(f"warning: {warning}")
    return None
