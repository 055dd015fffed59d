"""A budget sheet's headings and labels, shared by its reader and its writer."""

import re

from formats.tables import column_key

PLAN_SHEET = "Next quarter's plan"
REQUIRED = ("project", "cluster", "gpu_hours")
EXPORTED = "exported"
# For each column, the headings that mean it, without case, spaces or punctuation. Of several, the earliest counts.
_HEADINGS = {
    "project": ("project", "projectpath", "projectname", "projects", "account", "path"),
    "cluster": ("cluster", "clustername", "clusters"),
    "gpu_hours": (
        *("gpuhours", "gpuhour", "gpuhrs", "gpuh", "gpuhoursh"),
        *("budgetgpuhours", "gpuhoursbudget", "budgetgpuh"),
    ),
    "period": ("period", "quarter"),
    "cap_gpus": ("capgpus", "gpucap"),
    "funding_code": ("fundingcode",),
    "exported_cap_gpus": ("exportedcapgpus",),
    "exported_funding_code": ("exportedfundingcode",),
}
_MEANINGS = {heading: (name, rank) for name, headings in _HEADINGS.items() for rank, heading in enumerate(headings)}
_TOTAL = re.compile(
    r"(?:grand |sub-? ?)?(?:totals?|totale|totaal|sum|summe|gesamt|gesamtsumme|somme|suma)(?:[ :(][^/]*)?"
    r"|.+ (?:sub-?)?total:?",
    re.IGNORECASE,
)
_FORMULA_SIGNS = ("=", "+", "-", "@")


def meaning(heading: str) -> tuple[str, int] | None:
    """The column that a heading names, and how far down the list of its headings that is."""
    key = column_key(heading)
    return _MEANINGS.get(key, (EXPORTED, 0) if key.startswith(EXPORTED) else None)


def exported_heading(period: str) -> str:
    """The heading of the figures as they were at the export. It names the quarter, since they hold for no other."""
    return f"{EXPORTED}_{period}"


def is_total(label: str) -> bool:
    return not label.startswith("/") and bool(_TOTAL.fullmatch(label))


def unescaped(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_SIGNS) else text


def written_path(path: str) -> str:
    """A leading slash keeps a path from being read as anything else. The lab is the slash alone."""
    return f"/{path}" if not path or is_total(path) or path.startswith(("'", "#")) else path
