import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from portal.cli.main import application

TABLE = "NODELIST|STATE|GRES|MEMORY|REASON\ng[1-2]|idle|gpu:l4:4|2048|none\ng3|drain|gpu:l4:2|2048|fan\n"
BUDGETS = "Project;Cluster;GPU hours\na/b;h100;1.200\na/c;h100;300,5\n"
METRICS = 'DCGM_FI_DEV_GPU_UTIL{gpu="0",Hostname="g1"} 0\nDCGM_FI_DEV_GPU_UTIL{gpu="1",Hostname="g1"} 80\n'


def inspect(*arguments, stdin=None):
    return CliRunner().invoke(application(), ["inspect", *map(str, arguments)], input=stdin)


def test_json_has_the_totals_and_each_node_whatever_the_file_is_called(tmp_path):
    (tmp_path / "nodes.yaml").write_text(TABLE)
    printed = json.loads(inspect(tmp_path / "nodes.yaml", "--json").stdout)
    details = printed.pop("node_details")
    assert printed == {
        "kind": "inventory",
        "format": "sinfo-table",
        "nodes": 3,
        "gpus": 10,
        "unavailable_gpus": 2,
        "warnings": [],
    }
    assert details[2].items() >= {"name": "g3", "gpus": 2, "health": "draining", "health_reason": "fan"}.items()


def test_the_summary_gives_the_totals_and_then_the_nodes():
    lines = inspect("-", stdin=TABLE).stdout.splitlines()
    assert lines[0] == "Inventory (sinfo-table): 3 nodes, 10 GPUs, 2 unavailable"
    assert lines[-1].split() == ["g3", "2", "l4", "-", "2.0", "GiB", "-", "draining:", "fan"]


def test_a_long_summary_is_shortened_and_ends_with_its_warnings():
    printed = inspect("-", stdin="NODELIST GRES\ng[1-100] gpu:8\n").stdout
    assert "... and 60 more" in printed
    assert printed.splitlines()[-1].startswith("warning: the table has no STATE column")


def test_text_from_the_file_stays_text():
    node = {"name": "g1", "state": "down", "gres": "gpu:1", "reason": "[red]hot[/red] \x1b]0;title\x07"}
    printed = inspect("-", stdin=json.dumps({"nodes": [node]})).stdout
    assert "[red]hot[/red]" in printed
    assert printed.replace("\n", "").isprintable()


def test_metrics_report_what_they_have_and_claim_no_availability():
    printed = json.loads(inspect("-", "--json", stdin=METRICS).stdout)
    expected = {"kind": "gpu-metrics", "nodes": 1, "gpus": 2, "idle_gpus": 1, "unavailable_gpus": None}
    assert printed.items() >= expected.items()
    assert inspect("-", stdin=METRICS).stdout.startswith("GPU metrics (dcgm): 2 GPUs, 1 idle")


@pytest.mark.parametrize(
    ("name", "cause"), [("bad.txt", "line 2: 'gpu:-1'"), ("absent.txt", "No such file"), (".", "Is a directory")]
)
def test_an_unreadable_file_gives_one_line_and_a_failure(tmp_path, name, cause):
    (tmp_path / "bad.txt").write_text("NODELIST|GRES\ng1|gpu:-1\n")
    result = inspect(tmp_path / name, "--json")
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in line


def test_a_budget_sheet_gives_its_rows_and_their_sum_or_each_faulty_cell():
    printed = json.loads(inspect("-", "--json", stdin=BUDGETS).stdout)
    assert printed.items() >= {"kind": "budgets", "format": "csv", "budgets": 2, "gpu_hours": 1500.5}.items()
    refused = inspect("-", "--json", stdin=f"{BUDGETS}c;;x")
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert [line.split(":")[0] for line in refused.stderr.splitlines()] == ["B4", "C4", "error"]


@pytest.mark.parametrize(("text", "figure"), [(TABLE, "10 GPUs"), (BUDGETS, "2 budgets")])
def test_inspecting_loads_no_django(text, figure):
    script = (
        "import sys; from portal.cli.main import application; "
        "application()(['inspect', '-'], standalone_mode=False); sys.exit('django' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], input=text, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert figure in result.stdout


def test_a_terminal_that_cannot_show_a_character_gets_its_escape():
    result = CliRunner(charset="ascii").invoke(
        application(), ["inspect", "-"], input=TABLE.replace("fan", "lüfter").encode()
    )
    assert "l\\xfcfter" in result.stdout
