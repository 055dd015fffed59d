"""From the bytes that somebody saved to the text that the command printed."""

import codecs
import re

from launchers.formats.errors import UnreadableFile
from launchers.formats.limits import MAX_FILE_BYTES, MAX_LINES

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
CONTAINERS = {
    b"PK\x03\x04": "a workbook or zip archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF document",
}
COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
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


def decode(data: bytes) -> str:
    """Prompts and comments become empty lines, so that line numbers stay those of the file."""
    if len(data) > MAX_FILE_BYTES:
        raise UnreadableFile(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    for magic, container in CONTAINERS.items():
        if data.startswith(magic):
            raise UnreadableFile(f"this is {container}, not an inventory; supply the command's output as plain text")
    text = _characters(data).rstrip("\x1a")
    if "\0" in text:
        raise UnreadableFile("the file holds binary data, not text")
    text = re.sub(r"\r\r?\n?", "\n", text).replace("\ufeff", "").replace("\u200b", "").replace("\xa0", " ")
    if text.count("\n") > MAX_LINES:
        raise UnreadableFile(f"the file has more than {MAX_LINES:,} lines")
    text = SHELL_NOISE.sub("", COLOUR.sub("", text))
    if not text.strip():
        raise UnreadableFile("the file is empty, or holds only comments and shell prompts")
    return text


def printable(text: str) -> str:
    """One line without control characters, which neither a terminal nor a database should be given."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return text.strip()


def _characters(data: bytes) -> str:
    if encoding := wide_encoding(data):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            raise UnreadableFile(f"the file starts as {encoding.upper()} text but is damaged or cut short") from None
    try:
        return data.decode()
    except UnicodeDecodeError:
        # Only free text, such as a drain reason, is ever outside ASCII: a wrong code page cannot change a count.
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")


def wide_encoding(data: bytes) -> str | None:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    if re.match(rb"(?:[^\0]\0){4}", data):
        return "utf-16-le"
    if re.match(rb"(?:\0[^\0]){4}", data):
        return "utf-16-be"
    return None
