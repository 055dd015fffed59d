"""The stamp that the submit plugin and the launcher put on a job that is Tranche's."""

import re
from dataclasses import dataclass
from typing import NamedTuple

_STAMP = re.compile(r"tranche=(\d{1,18})(,own)?(,requeue)?(?:,signal=([\w:@]+))?(?: (.*))?", re.DOTALL)
_SIGNAL = re.compile(r"(?:([RB]{1,2}):)?(\w+)(?:@(\d{1,5}))?")
_DEFAULT_LEAD_S = 60


class NoticeSignal(NamedTuple):
    """What a job has asked for with --signal. Its notice is that signal too."""

    name: str
    lead_s: int
    only_to_script: bool


@dataclass(frozen=True, slots=True)
class AdminComment:
    """Tranche's mark in a job's AdminComment, which its owner cannot write and which survives requeues."""

    number: int
    is_own: bool = False
    """The launcher has submitted it."""
    asks_for_requeue: bool = False
    """It was submitted with --requeue, which Slurm itself does not tell from its default."""
    signal: str = ""
    """The value of its --signal."""
    remark: str = ""

    @classmethod
    def parse(cls, text: str) -> "AdminComment | None":
        found = _STAMP.fullmatch(text)
        return found and cls(int(found[1]), bool(found[2]), bool(found[3]), found[4] or "", found[5] or "")

    def __str__(self) -> str:
        options = (
            ",own" * self.is_own + ",requeue" * self.asks_for_requeue + f",signal={self.signal}" * bool(self.signal)
        )
        return f"tranche={self.number}{options} {self.remark}".strip()

    @property
    def notice_signal(self) -> NoticeSignal | None:
        found = _SIGNAL.fullmatch(self.signal)
        return found and NoticeSignal(found[2], int(found[3] or _DEFAULT_LEAD_S), "B" in (found[1] or ""))
