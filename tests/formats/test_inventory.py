import gzip
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from formats.errors import UnreadableFile
from formats.inventory import read_inventory
from formats.limits import MAX_FILE_BYTES

REASON = "lüfter défectueux"
KUBERNETES = {
    "kind": "Node",
    "metadata": {"name": "g1", "labels": {"nvidia.com/gpu.replicas": "1"}},
    "spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]},
    "status": {
        "capacity": {"nvidia.com/gpu": "4", "cpu": "8"},
        "conditions": [{"type": "Ready", "status": "False", "message": REASON}],
    },
}
SLURM = {"nodes": [{"name": "g1", "state": ["DOWN"], "gres": "gpu:4", "cpus": {"number": 8}, "reason": REASON}]}
GROUP = {"node": {"state": ["DOWN"]}, "nodes": {"nodes": ["g1"]}, "gres": {"total": "gpu:4"}}
GROUPS = {"sinfo": [GROUP | {"reason": {"description": REASON}}]}
FILES = {
    "slurm json": json.dumps(SLURM, indent=1, ensure_ascii=False) + "\n",
    "sinfo json": json.dumps(GROUPS, indent=1, ensure_ascii=False) + "\n",
    "scontrol": f"NodeName=g1 CPUTot=8\n   Gres=gpu:4\n   State=DOWN Weight=1\n   Reason={REASON}\n",
    "sinfo pipes": f"NODELIST|STATE|GRES|REASON\ng[1]|down|gpu:4|{REASON}\n",
    "sinfo columns": f"NODELIST STATE GRES  REASON\ng1       down  gpu:4 {REASON}\n",
    "sinfo -h": "g1 down gpu:4\n",
    "kubectl json": json.dumps(KUBERNETES, indent=1, ensure_ascii=False) + "\n",
    "kubectl yaml": yaml.safe_dump(KUBERNETES, allow_unicode=True),
}
PROMPTS = ["$ ", "me@login1:~/a b$ ", "(base) [me@login ~]$ ", "PS C:\\Users\\me> ", "login1:~ # ", "~/work ❯ ", ""]
SAVED = {
    **{name: lambda text, name=name: text.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "non-breaking spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "from a chat": lambda text: f"```\n{text}```\n".encode(),
    "coloured": lambda text: f"\x1b[1;32m{text}\x1b[0m".encode(),
    "last prompt": lambda text: f"{text}me@login1:~$ ".encode(),
    **{f"{p}command": lambda text, p=p: f"{p}sinfo -o '%N|%G'\n{text}".encode() for p in PROMPTS},
}


@pytest.mark.parametrize("saved", SAVED)
def test_however_a_file_was_saved_it_reads_the_same(saved):
    for text in FILES.values():
        inventory = read_inventory(SAVED[saved](text))
        assert inventory == read_inventory(text.encode())
        assert inventory.unavailable_gpus == 4


@pytest.mark.parametrize("reason", ["> 90 C", "# 4711", "$ unpaid", "Warning: fan", "bo@login: temp > 90"])
def test_a_row_that_begins_like_a_prompt_is_still_a_row(reason):
    text = f"$ sinfo -o '%E|%N|%T|%G'\nREASON|NODELIST|STATE|GRES\nnone|g1|idle|gpu:4\n{reason}|g2|down|gpu:4\n"
    assert [node.health_reason for node in read_inventory(text.encode()).nodes] == ["", reason]


def test_control_characters_do_not_survive_in_a_nodes_text():
    node = SLURM["nodes"][0] | {"reason": "a\0b\x1b\ud800c\n", "features": ["x\x07y"]}
    (report,) = read_inventory(json.dumps([node]).encode()).nodes
    assert (report.health_reason, report.labels) == ("a b  c", {"x y": "true"})


ALIAS_BOMB = "kind: &a0 [x]\n" + "".join(f"k{n}: &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(12))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "empty"),
        (b"Dear operator,\nthe cluster is down.\n", "not an inventory in any known format"),
        (b'{"hello": 1}', "does not list Slurm or Kubernetes nodes"),
        (b"\x7fELF\x02\x01\0\0\0\0\0\0", "binary"),
        (gzip.compress(b"x", mtime=0), "gzip"),
        (b"PK\x03\x04", "workbook.*not an inventory"),
        ("NODELIST|GRES\ng1|gpu:16".encode("utf-16")[:-1], "cut short"),
        (b"JobID|State|NodeList|AllocTRES\n7|RUNNING|g1|gres/gpu=4\n", "accounting.*not an inventory"),
        (b'{"jobs": []}', "accounting.*not an inventory"),
        (b'{"associations": []}', "accounting.*not an inventory"),
        (b"project,quarter,gpu_hours\nvision,Q1,5000\n", "budget sheet, not an inventory"),
        (b'DCGM_FI_DEV_GPU_UTIL{gpu="0"} 0\n', "DCGM metrics, not an inventory"),
        (b"NAME STATUS ROLES AGE VERSION\nk1 Ready <none> 3d v1.31\n", "kubectl get nodes -o json"),
        ((FILES["slurm json"] + FILES["kubectl json"]).encode(), "mixes the output"),
        (b"[" * 100_000, "nested deeper"),
        (b"[" * 70 + b"]" * 70, "nested deeper"),
        (b"kind: " + b"[" * 70 + b"]" * 70, "nested deeper"),
        (b"kind: &loop [*loop]\n", "refers to itself"),
        (ALIAS_BOMB.encode(), "aliases expanded"),
        (b'{"nodes": ' + b"9" * 9000 + b"}", "absurdly long number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_for_what_they_are(data, cause):
    with pytest.raises(UnreadableFile, match=cause):
        read_inventory(data)


def test_a_file_over_the_size_limit_is_refused():
    with pytest.raises(UnreadableFile, match="larger than the limit of 64 MiB"):
        read_inventory(bytes(MAX_FILE_BYTES + 1))


def assert_read_or_refused_in_one_line(data):
    try:
        said = [node.name + node.gpu_model + node.health_reason for node in read_inventory(data).nodes]
    except UnreadableFile as refusal:
        said = [str(refusal)]
    assert said
    assert all(text and text.isprintable() for text in said)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    text=st.sampled_from(sorted(FILES.values())),
    start=st.integers(0, 400),
    removed=st.integers(0, 30) | st.just(1000),
    inserted=st.binary(max_size=4) | st.text('|,:;[](){}"&*-+= \t\n019', max_size=5).map(str.encode),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(text, start, removed, inserted):
    data = text.encode()
    start %= len(data)
    assert_read_or_refused_in_one_line(data[:start] + inserted + data[start + removed :])


def with_one_value_replaced(value, replacement):
    yield replacement
    if isinstance(value, dict):
        for key, child in value.items():
            yield from (value | {key: changed} for changed in with_one_value_replaced(child, replacement))
    elif isinstance(value, list):
        yield from ([changed, *value[1:]] for changed in with_one_value_replaced(value[0], replacement))


@pytest.mark.parametrize("replacement", [None, True, -1, 1e300, "", "\x1b", [], [[1]], {}, {"a": None}], ids=repr)
def test_a_value_of_the_wrong_type_anywhere_never_crashes(replacement):
    for document in (KUBERNETES, SLURM, GROUPS):
        for changed in with_one_value_replaced(document, replacement):
            assert_read_or_refused_in_one_line(json.dumps(changed).encode())
