"""Real clusters' files, which are kept beside the repository, against the totals in their README."""

import io
import re
from pathlib import Path

import pytest

from formats.dcgm import read_gpu_metrics
from formats.errors import UnreadableFile
from formats.inventory import read_inventory
from formats.recognition import recognise
from formats.slurm.associations import read_accounts
from formats.slurm.sacct import SacctHistory, totals_of
from formats.streams import Stream

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "samples"

pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is absent")


def test_every_inventory_has_the_totals_that_the_readme_gives():
    readme = (SAMPLES / "README.md").read_text()
    rows = re.findall(r"^\| (\S+) \| \S+ \| (\d+) \| (\d+)[^|]*\| (\d+) \|$", readme, re.MULTILINE)
    assert rows
    for name, *totals in rows:
        inventory = read_inventory((SAMPLES / "inventory" / name).read_bytes())
        assert [len(inventory.nodes), inventory.gpus, inventory.unavailable_gpus] == list(map(int, totals)), name


def test_the_mig_node_has_a_warning_that_names_its_slices():
    (warning,) = read_inventory((SAMPLES / "inventory" / "kubernetes-node-mig.yaml").read_bytes()).warnings
    assert "2 x nvidia.com/mig-1g.5gb, 1 x nvidia.com/mig-2g.10gb" in warning


def test_the_metrics_have_two_idle_gpus_on_no_known_host():
    metrics = read_gpu_metrics((SAMPLES / "inventory" / "dcgm-metrics.txt").read_text())
    assert (len(metrics.gpus), metrics.idle_gpus, metrics.hosts) == (2, 2, [])


def test_every_history_has_the_totals_that_the_readme_gives():
    rows = re.findall(r"^\| (sacct\S+) \| \S+ \| (\d+) \| ([\d.]+) \|$", (SAMPLES / "README.md").read_text(), re.M)
    assert rows
    for name, jobs, gpu_hours in rows:
        totals = totals_of(SacctHistory(Stream(io.BytesIO((SAMPLES / "accounting" / name).read_bytes()))))
        assert (str(totals.jobs), f"{totals.gpu_seconds / 3600:.2f}") == (jobs, gpu_hours), name


def test_the_account_tree_is_read_with_all_its_accounts_and_users():
    source = recognise((SAMPLES / "accounting" / "slurmdb-associations.json").read_bytes())
    tree = read_accounts(source.text, source.documents)
    assert (len(tree.accounts), len(tree.usernames), tree.parents["optic"]) == (7, 11, "physic")


@pytest.mark.parametrize("name", ["sacct-multiline.txt", "sacct-not-utf8.txt", "slurmdb-associations.json"])
def test_accounting_files_are_not_taken_for_inventories(name):
    with pytest.raises(UnreadableFile, match=r"accounting.*not an inventory"):
        read_inventory((SAMPLES / "accounting" / name).read_bytes())
