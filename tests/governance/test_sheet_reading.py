import io
import zipfile
from datetime import date

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from budgets.errors import Refusal
from governance.sheets import grids, reader
from governance.sheets.reader import read_sheet
from tests.lab import HOUR

HEADER = ["project", "cluster", "gpu_hours"]
ROWS = [["language/pretraining", "h100", 120000], ["vision/détection", "a100", 1234.5]]
CLEAN = "project,cluster,gpu_hours\nlanguage/pretraining,h100,120000\nvision/détection,a100,1234.5\n"
GERMAN = "Project;Cluster;GPU-hours\r\nlanguage/pretraining;h100;120.000\r\nvision/détection;a100;1.234,5\r\n"


def workbook(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


def with_part(data, name, content):
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, 1) as new:
        for each, held in ({each: old.read(each) for each in old.namelist()} | {name: content}).items():
            new.writestr(each, held)
    return copy.getvalue()


def budgets(data, **options):
    sheet = read_sheet(data, **options)
    assert (sheet.faults, sheet.warnings) == ([], [])
    return [[line.path, line.cluster, line.gpu_seconds / HOUR] for line in sheet.lines]


def column(cells, delimiter=";", **options):
    """The GPU-hours that these cells are read as; None for one that is at fault."""
    rows = [HEADER, *([f"p{index}", "c", f'"{cell}"'] for index, cell in enumerate(cells))]
    lines = read_sheet("\n".join(map(delimiter.join, rows)).encode(), **options).lines
    return [None if line.gpu_seconds is None else line.gpu_seconds / HOUR for line in lines]


SAVED = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": GERMAN.encode("cp1252"),
    "spaces in thousands": GERMAN.replace(".", "\u202f").encode(),
    "titles and a total": f'sep=;\n"Lab" budgets, 2027;;\n;;\n{GERMAN};;\nTotal;;121.234,5\n'.encode(),
    "subtotals": CLEAN.replace("vision", "language total,,120000\nvision").encode() + b",,121234.5",
    "other order": 'GPU Hours, Notes, CLUSTER, Project\n"120,000" ,"a\nb",h100, /language / pretraining/\n'
    '"1,234.50 h",,a100,vision/détection\n121234.5,Sum,,'.encode(),
    "two files joined": CLEAN.replace("vision", "project,cluster,gpu_hours\nvision").encode(),
    "workbook": workbook(Notes=[["x"]], Budgets=[["Title"], [], [None, *HEADER], *([None, *row] for row in ROWS)]),
    "text in a workbook": workbook(A=[HEADER, [*ROWS[0][:2], "120,000.00"], ROWS[1], ["TOTAL", None, "=SUM(C2:C3)"]]),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_sheet_gives_the_same_budgets_however_it_was_saved(how):
    assert budgets(SAVED[how]) == ROWS


@pytest.mark.parametrize(
    ("cells", "delimiter", "hours"),
    [
        (["1.500", "5"], ";", [None, 5]),
        (["1.234"], ",", [None]),
        (["12,000"], ";", [None]),
        (["12,000"], ",", [12000]),
        (["1,250", "0,5"], ",", [1.25, 0.5]),
        (["1.250", "0,5"], ";", [1250, 0.5]),
        (["1.250", "1234.5"], ";", [1.25, 1234.5]),
        (["12.000", "500"], ";", [12000, 500]),
        (["1.250", "0,5", "0.5"], ";", [None, 0.5, 0.5]),
        (["1’250.5", "1,5k", "1.2E+04", "１２"], ";", [1250.5, 1500, 12000, 12]),
        (["-5", "(5)", "5 %", "12,34,5", "NaN", "1e99", "5 GPUs", "10²"], ";", [None] * 8),
    ],
)
def test_a_figure_is_read_as_its_column_shows_and_is_never_guessed(cells, delimiter, hours):
    assert column(cells, delimiter) == hours


@pytest.mark.parametrize("remark", ["> 80 % used", "# 7", "$ 900", "% of last year", "Warning: late", "bo@lab $ ok"])
def test_a_row_is_read_whatever_its_first_cell_looks_like(remark):
    data = f"remark,project,cluster,gpu_hours\n,a/b,c,40\n{remark},a/c,c,70\n".encode()
    assert budgets(data) == [["a/b", "c", 40], ["a/c", "c", 70]]


def test_a_cap_is_written_as_the_hours_beside_it_are():
    def cap(hours, gpus):
        return read_sheet(f"project;cluster;gpu_hours;cap_gpus\na;c;{hours};{gpus}\n".encode()).lines[0].cap_gpus

    assert [cap("2.5", "8.000"), cap("2,5", "8.000"), cap("2", "8.000"), cap("2", "1.024")] == [8, 8000, None, 1024]


def test_a_decimal_mark_that_is_named_settles_the_doubt_and_binds_every_cell():
    assert column(["1.250", "0.5"], decimal_mark="comma") == [1250, None]


@settings(max_examples=60)
@given(st.lists(st.integers(0, 10**10), min_size=1, max_size=4), st.sampled_from([",.", ".,", " ,", "'.", "_,"]))
def test_any_figures_with_two_decimals_are_read_back_in_any_notation(hundredths, signs):
    written = [f"{each / 100:,.2f}".translate(str.maketrans(",.", signs)).replace("_", "") for each in hundredths]
    assert column(written) == pytest.approx([each / 100 for each in hundredths], rel=1e-12)


@settings(max_examples=150)
@given(st.sampled_from([*SAVED.values()]), st.integers(0, 6000), st.binary(max_size=4), st.integers(0, 20))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(data, at, noise, cut):
    at %= len(data)
    try:
        outcome = read_sheet(data[:at] + noise + data[at + cut :]).lines
    except Refusal as refusal:
        outcome = str(refusal)
    assert outcome


def test_all_that_is_wrong_is_named_by_cell_at_once():
    rows = "Title\nproject,cluster,gpu_hours\na/b,c,12,500\n,c,5\na/c,,\n\nA/B,C,1.500\na/d\na//e,c,1\n"
    faults = {fault.cell: fault.text for fault in read_sheet(rows.encode()).faults}
    assert sorted(faults) == ["A4", "A7", "A9", "B5", "B8", "C5", "C7", "C8", "D3"]
    assert faults["C7"].startswith("“1.500” can mean 1500 or 1.5")
    assert faults["A7"].startswith("Row 3 has this budget too")


def test_a_date_a_truth_value_an_error_and_a_formula_with_no_result_are_no_figures():
    cells = [date(2027, 1, 5), True, "#REF!", "=1+1"]
    sheet = read_sheet(workbook(A=[HEADER, *([f"p{index}", "c", cell] for index, cell in enumerate(cells))]))
    assert [fault.cell for fault in sheet.faults] == ["C2", "C3", "C4", "C5"]


def test_a_parent_holds_its_children_and_a_wrong_total_or_a_stray_row_is_remarked_on():
    sheet = read_sheet(b"project,cluster,gpu_hours\na,c,100\na/b,c,60\na/b,d,5\nAsk finance\nTotal,,999")
    assert (len(sheet.lines), sheet.gpu_seconds) == (3, 105 * HOUR)
    assert sheet.warnings == [
        "Rows with no budget were passed over: 5.",
        "The total in C6 is 999, but the budgets add up to 105.",
    ]


def test_of_several_sheets_of_budgets_one_is_named():
    data = workbook(Old=[HEADER, ROWS[0]], New=[HEADER, *ROWS])
    with pytest.raises(Refusal, match="Several sheets hold budgets: “Old”, “New”"):
        read_sheet(data)
    assert budgets(data, sheet="new") == ROWS


def test_a_worksheet_that_unpacks_to_too_much_is_passed_over_and_any_other_such_part_is_refused():
    data, bulk = SAVED["workbook"], bytes(grids.MAX_PART_BYTES + 1)
    assert budgets(with_part(data, "xl/worksheets/sheet1.xml", bulk)) == ROWS
    for name in ("xl/worksheets/sheet2.xml", "xl/sharedStrings.xml"):
        with pytest.raises(Refusal, match=r"Unpacked, .* larger than the limit of 16 MiB"):
            read_sheet(with_part(data, name, bulk))


@pytest.mark.parametrize(
    ("module", "limit", "how", "cause"),
    [
        (grids, "MAX_FILE_BYTES", "clean", "file is larger"),
        (grids, "MAX_UNPACKED_BYTES", "workbook", "Unpacked, the workbook"),
        (grids, "MAX_SHEETS", "workbook", "limit of 1 sheets"),
        (grids, "MAX_ROWS", "workbook", "limit of 1 rows"),
        (reader, "MAX_BUDGETS", "clean", "limit of 1 budgets"),
    ],
)
def test_a_file_past_a_limit_is_refused_by_that_limit(monkeypatch, module, limit, how, cause):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(Refusal, match=cause):
        read_sheet(SAVED[how])


ENTITIES = b'<!DOCTYPE x [<!ENTITY a "aaaa">]><sst><si><t>&a;</t></si></sst>'
UNREADABLE = {
    "has no column “gpu_hours”": b"project,cluster,dollars\na,b,5",
    "None of the first 50 rows": b"Dear finance,\nwe need more.",
    "no budgets below": CLEAN.encode()[:26],
    "row 2, a quotation mark": CLEAN.replace("h100", '"h100').encode(),
    "damaged or cut short": SAVED["workbook"][:-40],
    "workbook is damaged": with_part(SAVED["workbook"], "xl/worksheets/sheet2.xml", ENTITIES),
    "not XLSX or CSV": b"\xd0\xcf\x11\xe0" + bytes(20),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(cause):
    with pytest.raises(Refusal, match=cause):
        read_sheet(UNREADABLE[cause])
