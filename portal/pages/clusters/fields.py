"""Nodes and commands, as an operator types them."""

import re

from budgets.errors import Refusal
from formats.errors import UnreadableFile
from formats.slurm.hostlist import expand_hostlist
from portal.job_input import parse_command
from portal.pages.common.forms import ParsedField


def nodes_field(help_text: str) -> ParsedField:
    return ParsedField(_nodes, required=False, help_text=help_text)


def command_field(help_text: str) -> ParsedField:
    return ParsedField(parse_command, help_text=help_text)


def _nodes(text: str) -> list[str]:
    try:
        return expand_hostlist(re.sub(r"[\s,]+", ",", text).strip(","))
    except UnreadableFile as error:
        raise Refusal(f"These nodes cannot be read: {error}.") from None
