"""A command's output, as somebody saved it or pasted it from a terminal. No other file has its prompts stripped."""

import re

from formats.errors import UnreadableFile
from formats.limits import MAX_FILE_BYTES, MAX_LINES
from formats.text import COLOUR, container_of, read_text

SHELL_NOISE = re.compile(
    r"""^(?:
        (?:\([\w.-]{1,40}\)[ ])?                    # an active environment
        (?: \[[\w.-]{1,60}@[^\]\n]{1,120}\]         # [me@login ~]
          | [\w.-]{1,60}@[\w.-]{1,80}(?:[: ][^\n|]{0,160})?  # me@login:~
          | (?:PS[ ])?[A-Z]:\\[^>\n]{0,200} | PS[ ]/[^>\n]{0,200} | -?(?:ba)?sh-[\d.]{1,8}
        )?
        [$#%>❯](?:[ ].*)?
      | (?![\s{])[^\n|="$#%>❯]{0,160}+[$#%>❯][ ]?(?:sinfo|scontrol|kubectl|sacct\w*)[ ].*  # any prompt, by its command
      | (?:sinfo|scontrol|kubectl|sacct\w*)[ ](?:-|show[ ]|get[ ]).*
      | (?:sinfo|scontrol):[ ]warning:.* | Warning:[ ].*
      | ```\w*
    )$""",
    re.MULTILINE | re.VERBOSE,
)
GPUS_OF_A_NODE = re.compile(r"gpu:(?:[\w.-]{1,80}:)?\d")


def command_output(data: bytes) -> str:
    """Prompts and comments become empty lines, so that line numbers stay those of the file."""
    if len(data) > MAX_FILE_BYTES:
        raise UnreadableFile(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    if container := container_of(data):
        raise UnreadableFile(f"this is {container}, not an inventory; supply the command's output as plain text")
    text = read_text(data)
    if text.count("\n") > MAX_LINES:
        raise UnreadableFile(f"the file has more than {MAX_LINES:,} lines")
    text = SHELL_NOISE.sub(_unless_a_row, COLOUR.sub("", text))
    if not text.strip():
        raise UnreadableFile("the file is empty, or holds only comments and shell prompts")
    return text


def _unless_a_row(noise: re.Match[str]) -> str:
    """A row of `sinfo` that begins with a node's reason, such as `> 90 C`, looks like a prompt but counts GPUs."""
    return noise[0] if GPUS_OF_A_NODE.search(noise[0]) and "grep" not in noise[0] else ""
