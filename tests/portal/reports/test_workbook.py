import io
import zipfile
from datetime import datetime

import openpyxl
import pytest
from django.core.files.base import ContentFile

from budgets import accounts
from budgets.errors import Refusal
from budgets.periods import find_period
from governance.plans import edits
from governance.sheets.uploads import upload_sheet
from portal.reports import exports, worksheets
from portal.reports.contents import SECTIONS
from tests.portal.reports.calculator import calculator
from tests.portal.reports.quarter import close, csv_rows, exported, live_a_day, price, tables


def opened(content, **options):
    return openpyxl.load_workbook(io.BytesIO(content), **options)


def cells(workbook):
    return (cell for sheet in workbook for row in sheet.iter_rows() for cell in row)


def check_formulas(content):
    """Returns how many there are."""
    workbook, stored = opened(content), opened(content, data_only=True)
    value, formulas = calculator(workbook), [cell for cell in cells(workbook) if cell.data_type == "f"]
    for cell in formulas:
        where = (cell.parent.title, cell.coordinate)
        carried = stored[where[0]][where[1]].value
        assert value(*where) == pytest.approx("" if carried is None else carried), (where, cell.value)
    return len(formulas)


def test_each_sheet_has_its_tables_figures_and_each_formula_gives_the_value_that_it_carries(lab):
    running = live_a_day(lab)
    content, found = exported(exports.WORKBOOK), tables()
    assert check_formulas(content) > 150
    workbook = opened(content, data_only=True)
    for name, part in SECTIONS.items():
        sheet = workbook[part.title]
        assert (sheet.freeze_panes, sheet.print_title_rows, sheet.page_setup.fitToHeight) == ("B5", "$4:$4", 0)
        for row, line in zip(found[name], sheet.iter_rows(min_row=5, values_only=True), strict=False):
            figures = iter(row.values())
            for cell in filter(None, line):
                # It follows its table's order, without the columns that are empty.
                plain = cell.isoformat()[:10] if isinstance(cell, datetime) else cell
                assert any(
                    (figure[:10] if isinstance(cell, datetime) and isinstance(figure, str) else figure)
                    == pytest.approx(plain, abs=1e-6)
                    for figure in figures
                ), (name, cell)
        assert sheet.cell(4 + len(found[name]), 1).value
    assert [cell.value for cell in workbook["Summary"][6][:3]] == ["Adds up", 15_240, 214.5]
    assert isinstance(workbook["Ledger"]["A5"].value, datetime)
    assert [workbook["Budgets"].row_dimensions[row].outlineLevel for row in range(5, 11)] == [0, 1, 2, 2, 1, 2]
    assert sum("charts/chart" in name for name in zipfile.ZipFile(io.BytesIO(content)).namelist()) == 4
    lab.report(running, "ended")
    close(lab)
    assert check_formulas(exported(exports.WORKBOOK, lab.language, lab.cluster)) > 80


def test_changing_a_projects_use_changes_its_parents_and_the_summary(lab):
    lab.set_hours({lab.language: 500, lab.pretraining: 100, lab.evals: 200})
    workbook = opened(exported(exports.WORKBOOK))
    assert (workbook["Budgets"]["A7"].value, workbook["Budgets"]["F4"].value) == ("language/evals", "Used\nGPU-h")
    workbook["Budgets"]["F7"] = 50
    value = calculator(workbook)
    assert (value("Budgets", "G6"), value("Budgets", "H6"), value("Summary", "C6")) == (450, 0.1, 50)


def test_a_quarter_in_which_nothing_has_happened_exports_too(lab):
    assert check_formulas(content := exported(exports.WORKBOOK, lab.evals, period="2027-Q3"))
    assert opened(content, data_only=True)["Summary"]["A6"].value == "No hours to check"
    assert b"with no budget" in exported("statement.html", period="2027-Q3")
    assert csv_rows(exported("focus.csv")) == []


def test_what_people_type_stays_text_and_what_a_job_runs_is_in_no_export(lab):
    typed, markup = "=1+1&P", "<r><t>&</t></r>"
    accounts.change_account(actor=lab.leader, account=lab.language, name=typed)
    lab.pretraining.refresh_from_db()
    lab.set_hours({lab.pretraining: 100})
    lab.publish(edits.funding_code(lab.cluster, lab.pretraining, typed))
    lab.open_window(100, 101, name="{=1+1}", gpus=1, owner=lab.pretraining)
    lab.ask(justification=markup)
    price(lab, 2)
    job = lab.run(command=["hunter2"], environment={"hunter2": "hunter2"})
    lab.wait(hours=2)
    lab.report(job, "failed", log="hunter2", message="hunter2")
    written = [cell for cell in cells(opened(exported(exports.WORKBOOK, lab.language))) if cell.value]
    assert {cell.data_type for cell in written if "1+1" in str(cell.value)} == {"s"}
    assert {typed, "{=1+1}", f"{markup} "} <= {str(cell.value) for cell in written}
    assert not any("hunter2" in str(cell.value) for cell in written)
    texts = [
        text
        for name in exports.EXPORTS
        if name.endswith(".csv")
        for row in csv_rows(exported(name))
        for text in row.values()
    ]
    assert f"'{typed}/pretraining" in texts
    assert not any(text.startswith("=") or "hunter2" in text for text in texts)
    assert b"hunter2" not in exported("statement.html") + exported("tables.json")


@pytest.mark.parametrize("name", [exports.WORKBOOK, "plan.csv"])
def test_an_untouched_export_changes_no_budget_when_it_is_uploaded(lab, name):
    accounts.change_account(actor=lab.leader, account=lab.evals, name="=evals")
    lab.set_hours({lab.language: 500, lab.pretraining: 1.125, lab.evals: 1 / 3}, period=find_period("2027-Q2"))
    upload = upload_sheet(actor=lab.leader, file=ContentFile(exported(name), name))
    assert (upload.period.name, upload.budgets, upload.changes) == ("2027-Q2", 4, [])


def test_a_table_that_excel_could_not_hold_is_refused(lab, monkeypatch):
    monkeypatch.setattr(worksheets, "MOST_ROWS", 5)
    with pytest.raises(Refusal, match="Budgets would have more rows than Excel"):
        exported(exports.WORKBOOK)
