"""Nodes and commands, as an operator types them."""

import re

from budgets.errors import Refusal
from launchers.formats import UnreadableFile
from launchers.formats.slurm.hostlist import expand_hostlist
from portal.pages.forms import ParsedField
from portal.typed import parse_command


def nodes_field(help_text: str) -> ParsedField:
    return ParsedField(_nodes, required=False, help_text=help_text)


def command_field(help_text: str) -> ParsedField:
    return ParsedField(parse_command, help_text=help_text)


def _nodes(text: str) -> list[str]:
    try:
        return expand_hostlist(re.sub(r"[\s,]+", ",", text).strip(","))
    except UnreadableFile as error:
        raise Refusal(f"These nodes cannot be read: {error}.") from None
