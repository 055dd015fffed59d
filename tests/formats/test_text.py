import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formats import text
from formats.errors import UnreadableFile
from formats.streams import Stream
from formats.text import read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
ROW = "4711|vision|COMPLETED|cpu=8,gres/gpu=1|"


def streamed(data):
    return Stream(io.BytesIO(data)).text().read()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["Zoë", "Müller", "Søren", "café", "Œuvre", "€5", "l’an", "É"])
def test_a_short_file_with_one_accented_name_reads_right(encoding, name):
    for content in (f"name: {name}", f"project,cluster,gpu_hours\n{name},h100,5\n"):
        assert read_text(content.encode(encoding)) == content


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_accented_name_at_the_end_of_a_long_file_reads_right(encoding):
    content = f"{ROW}fit\n" * 60_000 + f"{ROW}détection\n"
    assert read_text(data := content.encode(encoding)) == content
    assert streamed(data) == (content.replace("é", "\ufffd") if encoding == "cp1252" else content)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.text("aé李🙂", max_size=5), min_size=8, max_size=30), st.sampled_from(ENCODINGS[:3]))
def test_no_character_or_line_end_is_damaged_where_two_blocks_meet(names, encoding):
    content = "".join(f"{ROW}{name}\n" for name in names)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", 128)
        assert streamed(content.replace("\n", "\r\n").encode(encoding)) == content


def test_the_fence_of_a_chat_is_taken_off_and_lines_keep_their_numbers():
    assert read_text(b"```yaml\r\nnote: |\r\n  ```\r\n```\r\n") == "\nnote: |\n  ```\n"


@pytest.mark.parametrize("encoding", ENCODINGS[:-1])
def test_control_characters_may_part_the_fields(encoding):
    content = "JobID\x1fUser\n1\x1fMüller\n"
    assert streamed(content.encode(encoding)) == content


@pytest.mark.parametrize(("data", "cause"), [(b"%PDF-1.7", "a PDF document"), (bytes(range(256)), "binary")])
def test_what_is_no_text_is_refused_for_what_it_is(data, cause):
    with pytest.raises(UnreadableFile, match=cause):
        read_text(data)


def test_a_name_with_bytes_of_no_known_encoding_is_refused_with_its_line():
    with pytest.raises(UnreadableFile, match="line 3 is cut short or has bytes that are not utf-8"):
        read_text("project\nMüller\n".encode() + "李".encode()[:2] + b"\n")


def test_a_file_that_is_cut_inside_a_character_is_refused():
    with pytest.raises(UnreadableFile, match="line 3 is cut short"):
        read_text("project\nMüller\ncafé".encode()[:-1])


def test_windows_text_whose_bytes_resemble_utf8_reads_right():
    assert read_text((content := "project\nRené\u2019s café\u2026\n").encode("cp1252")) == content


@pytest.mark.parametrize("cut", ["李".encode()[:2], "é".encode()[:1]])
def test_a_job_name_that_sacct_cut_inside_a_character_spoils_no_other(cut):
    data = f"{ROW}Müller\n{ROW}".encode() + cut + b"+\n"
    assert streamed(data) == f"{ROW}Müller\n{ROW}\ufffd+\n"


def test_a_workbook_passes_through_a_stream_as_it_is():
    openpyxl.Workbook().save(file := io.BytesIO())
    stream = Stream(io.BytesIO(file.getvalue()))
    assert (stream.head, stream.whole()) == ("", file.getvalue())


def test_a_name_loses_the_colours_of_a_terminal():
    assert text.printable("\x1b[01;31mvision\x1b[m") == "vision"
