import pytest

from formats.errors import UnreadableFile
from formats.inventory import read_inventory
from launchers.inventory import Health, NodeReport


def record(name, state="IDLE", ending=""):
    return f"""NodeName={name} Arch=aarch64 CoresPerSocket=36
   CPUAlloc=0 CPUTot=72 CPULoad=0.01
   AvailableFeatures=grace
   Gres=gpu:gh200:4(S:0-3)
   GresUsed=gpu:gh200:1(IDX:0)
   OS=Linux 6.8.0 #1 SMP
   RealMemory=480000 AllocMem=0 Sockets=2 Boards=1
   State={state} ThreadsPerCore=1 TmpDisk=0
   BootTime=2025-01-01T00:00:00
   CfgTRES=cpu=72,mem=480000M,gres/gpu=4,gres/gpu:gh200=4
   {ending}
"""


DRAINED = record("b", "IDLE+DRAIN", "Reason=was State=DOWN, Gres=gpu:3 [ops@2025-02-01T10:00:00]\n   Comment=ticket")


@pytest.mark.parametrize("layout", [lambda text: text, lambda text: " ".join(text.split())], ids=["plain", "-o"])
def test_free_text_is_not_taken_for_fields_in_either_layout(layout):
    inventory = read_inventory(f"{layout(record('a'))}\n{layout(DRAINED)}\n".encode())
    assert inventory.nodes[0].health is Health.HEALTHY
    assert inventory.nodes[1] == NodeReport(
        name="b",
        gpus=4,
        gpu_model="gh200",
        cpu_millis=72_000,
        memory_mib=480_000,
        health=Health.DRAINING,
        health_reason="was State=DOWN, Gres=gpu:3",
        labels={"grace": "true"},
    )


@pytest.mark.parametrize("cut_before", ["Gres=", "State=IDLE+", "+DRAIN", "BootTime"])
def test_a_file_cut_inside_its_last_record_is_refused(cut_before):
    with pytest.raises(UnreadableFile, match="line 12, node 'b': the record is cut short"):
        read_inventory((record("a") + DRAINED.partition(cut_before)[0]).encode())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DRAINED.partition("+DRAIN")[0], "cut short in its state"),
        (record("a").partition("\n")[2] + DRAINED, "starts in the middle"),
        ("NodeName=g[1-8] CPUs=64 Gres=gpu:8 State=UNKNOWN\n", "this is slurm.conf"),
        ("NodeName=a\n   State=IDLE\n", "no Gres="),
        (record("b") + DRAINED, "b is listed again with different states"),
    ],
)
def test_what_is_not_a_whole_listing_is_refused(text, cause):
    with pytest.raises(UnreadableFile, match=cause):
        read_inventory(text.encode())
