"""Recognising a file's format from its content. A new format starts here, as a `FileKind` and a `Format`."""

import re
from dataclasses import dataclass
from enum import StrEnum

from formats.documents import parse_json, parse_yaml
from formats.errors import UnreadableFile
from formats.fields import Fields
from formats.pasted import command_output
from formats.slurm.associations import DUMP_LINE, table_of_associations
from formats.slurm.sacct_json import JOB, JOBS
from formats.slurm.sacct_table import COMMAND as SACCT_COMMAND
from formats.slurm.sacct_table import header_among, top_lines
from formats.slurm.sinfo_table import looks_like_sinfo
from formats.streams import HEAD_CHARS


class FileKind(StrEnum):
    INVENTORY = "inventory"
    GPU_METRICS = "gpu-metrics"
    ACCOUNTING = "accounting"


class Format(StrEnum):
    SLURM_NODES = "slurm-nodes"
    SINFO_GROUPS = "sinfo-groups"
    SINFO_TABLE = "sinfo-table"
    SCONTROL = "scontrol"
    KUBERNETES = "kubernetes"
    DCGM = "dcgm"
    SACCT = "sacct"
    SLURM_ACCOUNTS = "slurm-accounts"

    @property
    def kind(self) -> FileKind:
        match self:
            case Format.DCGM:
                return FileKind.GPU_METRICS
            case Format.SACCT | Format.SLURM_ACCOUNTS:
                return FileKind.ACCOUNTING
        return FileKind.INVENTORY


@dataclass(frozen=True, slots=True)
class RecognisedFile:
    format: Format
    text: str
    documents: tuple[Fields, ...] = ()
    """The parsed objects, when the text is JSON or YAML."""


USABLE = "`scontrol show nodes`, `sinfo --json` or `kubectl get nodes -o json`"

# A few lines of title may stand above the JSON.
JSON_START = re.compile(r"\A\s*+(?=\{|\[\s*[\[\]{\"])|\A\s*+(?:[^\s:][^\n]*+\n\s*+){1,5}?(?<=\n)(?=\{)")
YAML_KEY = re.compile(r"^(?:- | *)(?:!!str )?\"?(?:apiVersion|kind|items|metadata|meta|nodes|sinfo)\"?:(?: |$)", re.M)
SCONTROL_RECORD = re.compile(r"^[ \t]*NodeName=", re.M)
DCGM_SAMPLE = re.compile(r"^[ \t]*DCGM_(?:FI|EXP)_\w+\{", re.M | re.I)
SLURM_LISTS = {
    "nodes": Format.SLURM_NODES,
    "sinfo": Format.SINFO_GROUPS,
    "jobs": Format.SACCT,
    "associations": Format.SLURM_ACCOUNTS,
    "accounts": Format.SLURM_ACCOUNTS,
}
NEAR_MISSES = {
    r"^NAME +STATUS +ROLES": "this kubectl table does not count GPUs; use `kubectl get nodes -o json`",
    r"^Name: .*\nRoles: ": "`kubectl describe` is not read; use `kubectl get nodes -o json`",
    r"^PartitionName=": "this lists partitions, not nodes; use `scontrol show nodes`",
    r"\bcpu=\d+,.*\bnode=\d": f"this looks like sacct's output, but no header names JobID; use {SACCT_COMMAND}",
    r"(?i)\A\s*+[^\n]*(?:budget|gpu[ _-]?hours)": f"this looks like a budget sheet, not an inventory; use {USABLE}",
}


def is_history(head: str) -> bool:
    """Whether a file with this beginning is `sacct` output, which is streamed and has no size limit."""
    if JSON_START.match(head) and (JOBS.search(head) or (JOB.search(head) and '"tres"' in head and '"time"' in head)):
        return True
    return header_among(top_lines(head)) is not None


def recognise(data: bytes) -> RecognisedFile:
    text = command_output(data)
    head = text[:HEAD_CHARS]
    if start := JSON_START.match(head):
        return _structured(text, parse_json(text, start.end()))
    if YAML_KEY.search(head):
        return _structured(text, parse_yaml(text))
    if SCONTROL_RECORD.search(head):
        return RecognisedFile(Format.SCONTROL, text)
    if DCGM_SAMPLE.search(head):
        return RecognisedFile(Format.DCGM, text)
    if is_history(head):
        return RecognisedFile(Format.SACCT, text)
    if DUMP_LINE.search(head) or table_of_associations(head):
        return RecognisedFile(Format.SLURM_ACCOUNTS, text)
    if looks_like_sinfo(head):
        return RecognisedFile(Format.SINFO_TABLE, text)
    for pattern, advice in NEAR_MISSES.items():
        if re.search(pattern, head, re.M):
            raise UnreadableFile(advice)
    raise UnreadableFile(f"this is not an inventory in any known format; use {USABLE}")


def _structured(text: str, documents: list[object]) -> RecognisedFile:
    values = [value for document in documents for value in (document if isinstance(document, list) else [document])]
    objects = tuple(value for value in values if isinstance(value, dict))
    if not values:
        raise UnreadableFile("the file lists no nodes")
    formats = {_format_of(fields) for fields in objects}
    if len(formats - {None}) > 1:
        raise UnreadableFile("the file mixes the output of different commands; supply one at a time")
    format = formats.pop() if len(formats) == 1 else None
    if format is None or len(objects) < len(values):
        raise UnreadableFile(f"this JSON or YAML does not list Slurm or Kubernetes nodes; use {USABLE}")
    return RecognisedFile(format, text, objects)


def _format_of(fields: Fields) -> Format | None:
    if fields.keys() & {"apiVersion", "kind", "items", "metadata"}:
        return Format.KUBERNETES
    for key, format in SLURM_LISTS.items():
        if isinstance(fields.get(key), list | dict):
            return format
    if {"account", "parent_account"} <= fields.keys():
        return Format.SLURM_ACCOUNTS
    # A single node, as `jq` picks it out, or an answer that holds only errors.
    if {"name", "state"} <= fields.keys() or {"meta", "errors"} <= fields.keys():
        return Format.SLURM_NODES
    return None
