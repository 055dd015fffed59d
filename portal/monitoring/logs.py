"""Log lines, as text or as JSON, with the request that led to them and without secrets."""

import json
import logging
import re
from collections.abc import Sequence
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str] = ContextVar("request_id", default="")

HIDDEN = "[hidden]"
SHORTEST_SECRET = 8
"""Masking every occurrence of a shorter secret would garble the log, and give the secret away."""
_SECRETS = re.compile(
    r"""
      (?<=tranche_) [0-9a-f]{48}                    # a token
    | (?<=tranche_attempt\.) [\w.-]+                # an attempt's
    | (?<=://) [^\s/@]+ (?=@)                       # a user and a password in an address
    | (?<=\S\?) [\w.%-]+=\S+                        # a query, such as the link that sets a lab up
    | (?<=/calendar/) [^\s/]+ (?=\.ics)             # the key of a calendar's feed
    | (?: (?<=\n) | (?<=\\n) ) (?:DETAIL|CONTEXT|LINE\ \d+):
      .*? (?=\n\nThe\ above\ exception | \n\nDuring\ handling | \Z)   # PostgreSQL quoting a row, such as a job's
    """,
    re.VERBOSE | re.DOTALL,
)


class Formatter(logging.Formatter):
    """A caller adds figures to a line with `extra={"facts": {...}}`."""

    def __init__(self, *, as_json: bool, secrets: Sequence[str]) -> None:
        super().__init__()
        self._as_json, self._secrets = as_json, [each for each in secrets if len(each) >= SHORTEST_SECRET]

    def format(self, record: logging.LogRecord) -> str:
        head = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": self._hide(record.getMessage()),
        }
        # Django logs a bad answer once it has left all middleware.
        cause = request_id.get() or getattr(getattr(record, "request", None), "META", {}).get("REQUEST_ID")
        facts = {name: value for name, value in {**getattr(record, "facts", {}), "request_id": cause}.items() if value}
        trace = {"exception": self._hide(self.formatException(record.exc_info))} if record.exc_info else {}
        if self._as_json:
            return json.dumps(head | facts | trace, default=str)
        words = ["{time} {level} {logger}: {message}".format_map(head), *(f"{k}={v}" for k, v in facts.items())]
        return "\n".join([" ".join(words).replace("\n", "\\n"), *trace.values()])

    def _hide(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return _SECRETS.sub(HIDDEN, text)
