from dataclasses import replace

import pytest

from formats.dcgm import read_gpu_metrics
from launchers.gpu_faults import GpuFaults
from launchers.inventory import Health, NodeReport
from launchers.journal import Journal

NODE = NodeReport("n1", 1)
XID, ROWS, ENERGY = "XID_ERRORS", "UNCORRECTABLE_REMAPPED_ROWS", "TOTAL_ENERGY_CONSUMPTION"
ECC, BLANK = "ECC_DBE_VOL_TOTAL", 2**63 - 16


def fault_after(faults, reading, health=Health.HEALTHY):
    text = "\n".join(f'DCGM_FI_DEV_{metric}{{gpu="0"}} {value}' for metric, value in reading.items())
    faults.see({"n1": read_gpu_metrics(text).gpus})
    return faults.applied_to([replace(NODE, health=health)])[0].health_reason


CASES = {
    "a program's Xid is no fault": [({XID: 13}, False)],
    "a missing reading is no fault": [({ECC: BLANK, XID: BLANK, ROWS: 0}, False), ({ROWS: BLANK}, False)],
    "a counter that a reset clears": [({ECC: 2}, True), ({ECC: 0}, False)],
    "only a new remapped row counts": [({ROWS: 3}, False), ({ROWS: 4}, True), ({ROWS: 4}, True)],
    "a later Xid hides nothing": [({XID: 48}, True), ({XID: 45}, True), ({XID: 0}, False)],
    "a reloaded driver is a repair": [
        ({XID: 79, ENERGY: 900}, True),
        ({XID: 79, ENERGY: BLANK}, True),
        ({XID: 79, ENERGY: 5}, False),
        ({XID: 79, ENERGY: 950}, False),
        ({XID: 95, ENERGY: 960}, True),
    ],
}


@pytest.mark.parametrize("case", CASES)
def test_a_fault_lasts_until_a_sign_of_repair_even_if_the_launcher_restarts(tmp_path, case):
    for reading, is_faulty in CASES[case]:
        assert bool(fault_after(GpuFaults(Journal(tmp_path / "journal")), reading)) is is_faulty, reading


@pytest.mark.parametrize(("meanwhile", "fault"), [(Health.DRAINING, ""), (Health.DOWN, "GPU 0: Xid 74, NVLink error")])
def test_a_node_that_an_operator_puts_back_is_repaired_but_not_one_that_flaps(tmp_path, meanwhile, fault):
    faults = GpuFaults(Journal(tmp_path / "journal"))
    assert fault_after(faults, {XID: 74})
    fault_after(faults, {XID: 74}, meanwhile)
    assert fault_after(faults, {XID: 74}) == fault
    assert fault_after(GpuFaults(Journal(tmp_path / "journal")), {XID: 74}) == fault
