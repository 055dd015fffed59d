"""The GPUs among a node's generic resources: `name[:type][:no_consume][:count][(sockets)]`, comma-separated."""

import re
from collections import Counter
from dataclasses import dataclass, field

from formats.errors import UnreadableFile, quoted
from formats.gpu_parts import MIG_PROFILE, mig_part

NOTHING = frozenset({"", "(null)", "null", "n/a", "none"})
BRACKETS = re.compile(r"\([^()]*\)")
COUNT = re.compile(r"(\d{1,18})([KMG]?)", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class NodeGres:
    whole: Counter[str] = field(default_factory=Counter)
    """By type; untyped GPUs are under the empty string."""
    mig_slices: Counter[str] = field(default_factory=Counter)
    shares: Counter[str] = field(default_factory=Counter)
    """How many of `shard` and of `mps` its GPUs are divided into, in all."""

    def parts(self) -> dict[str, float]:
        """The fraction of a GPU that one shard is, one unit of MPS is, and one `gpu` is where all are slices."""
        sliced = sum((mig_part(profile) or 0) * count for profile, count in self.mig_slices.items())
        gpus = self.whole.total() + sliced
        parts = {name: min(1, gpus / count) for name, count in self.shares.items() if count and gpus}
        return parts | ({"gpu": sliced / self.mig_slices.total()} if sliced and not self.whole else {})


def parse_gres(gres: str) -> NodeGres:
    gpus = NodeGres()
    plain = BRACKETS.sub("", gres)
    if "(" in plain or ")" in plain or plain.endswith((",", ":")):
        raise UnreadableFile(f"the GRES {quoted(gres)} is malformed or cut short")
    for entry in plain.split(","):
        name, *details = re.sub(r"^gres[:/]", "", entry.strip()).replace("=", ":").split(":")
        if name.lower() == "gpu":
            model, count = _model_and_count(entry, details)
            if count:
                (gpus.mig_slices if MIG_PROFILE.search(model) else gpus.whole)[model] += count
        elif name.lower() in ("shard", "mps"):
            gpus.shares[name.lower()] += _model_and_count(entry, details)[1]
    return gpus


def gres_from_tres(tres: str) -> str:
    """TRES counts the same GPUs once in total and again by type, so the types are used only if they add up."""
    typed = ",".join(re.findall(r"gres/gpu:[^,]+", tres))
    total = ",".join(re.findall(r"gres/gpu=[^,]+", tres))
    by_type = parse_gres(typed)
    return typed if by_type.whole.total() + by_type.mig_slices.total() >= parse_gres(total).whole.total() else total


def ends_in_a_count(gres: str) -> bool:
    """Slurm prints a count for each resource, so a value without one at its end has probably been cut."""
    return gres.lower() in NOTHING or bool(re.search(r"(?:[:=]\d+[KMGTP]?|\))$", gres))


def _model_and_count(entry: str, details: list[str]) -> tuple[str, int]:
    details = [detail for detail in details if detail != "no_consume"]
    count = 1
    if details and (number := COUNT.fullmatch(details[-1])):
        count = int(number[1]) * 1024 ** " KMG".index(number[2].upper() or " ")
        details.pop()
    elif len(details) > 1 or (details and not re.search(r"[a-zA-Z]", details[0])):
        raise UnreadableFile(f"{quoted(entry)} does not end in a count of GPUs that is whole and not negative")
    if len(details) > 1:
        raise UnreadableFile(f"{quoted(entry)} is not of the form gpu:TYPE:COUNT")
    return "".join(details).replace("(null)", ""), count
