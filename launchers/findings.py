"""What `tranche doctor` learns of a site. Each kind of launcher has a `doctor.examine` that only reads."""

from dataclasses import dataclass, field
from enum import StrEnum

from launchers.inventory import NodeReport
from launchers.protocol import Payer


class Severity(StrEnum):
    OK = "ok"
    ADVICE = "advice"
    """Tranche works, but not as well as it could."""
    PROBLEM = "problem"
    """Jobs would wait for ever, lose work, or go round Tranche."""


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    verdict: Severity
    text: str
    """What was found, and unless it is OK, what to change."""


@dataclass(slots=True)
class Examination:
    findings: list[Finding] = field(default_factory=list)
    nodes: list[NodeReport] = field(default_factory=list)
    payers: set[Payer] = field(default_factory=set)
    """Those of the GPU work that the site lists. The server says which of them it could not charge."""

    def check(
        self, subject: str, is_right: object, right: str, wrong: str, verdict: Severity = Severity.PROBLEM
    ) -> None:
        self.findings.append(Finding(subject, Severity.OK, right) if is_right else Finding(subject, verdict, wrong))
