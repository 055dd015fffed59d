import pytest
from hypothesis import given
from hypothesis import strategies as st

from budgets.errors import Refusal
from portal import job_input
from portal.cli import job_file

CLEAN = """\
project: language/pretraining
clusters: [h100, b200]
min_runtime: 90m
cpus: 500m
resumable: no
sweep:
  LR: [1e-3, 0.10]
command: >
  python train.py
  --lr {LR}
"""
REQUEST = {
    "project": "language/pretraining",
    "clusters": ["h100", "b200"],
    "min_runtime_s": 5400,
    "cpu_millis": 500,
    "resumable": False,
    "sweep": {"LR": ["1e-3", "0.10"]},
    "command": ["python", "train.py", "--lr", "{LR}"],
}


def read(folder, data):
    (folder / "job.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return job_file.read(folder / "job.yaml")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"# A sweep\n---\n{CLEAN}\n\n".encode("utf-8-sig"),
        CLEAN.replace("  ", "\t"),
        CLEAN.replace("min_runtime: 90m", "Min-Runtime: 1:30:00").replace(
            "clusters: [h100, b200]", "cluster: h100, b200"
        ),
        CLEAN.replace(">", "|").replace("train.py", "train.py \\"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_request(tmp_path, data):
    assert read(tmp_path, data) == REQUEST


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpu: 8", "no “gpu”. Did you mean gpus"),
        ("gpus: eight", "gpus: “eight” is not a whole number"),
        ("gpus: [1, 2]", "Give one value"),
        ("cluster: a\nclusters: b", "given twice"),
        ("command: a && b", "write bash -c"),
        ("command: |\n  cd here\n  python a.py", "write bash -c"),
        ("- a\n- b", "must describe one job"),
        ("name: [", "line 2"),
        (f"name: {'x' * 2**20}", "at most 1 MiB"),
    ],
    ids=range(9),
)
def test_a_file_that_is_wrong_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(Refusal, match=cause):
        read(tmp_path, text)


def test_no_line_of_a_job_is_taken_for_a_shell_prompt(tmp_path):
    text = "gpus: 4  # sinfo lists 4 a node\nname: a > kubectl get\nenv:\n  NOTE: |\n    $ sacct -X\n"
    request = read(tmp_path, text)
    assert request == {"gpus_per_replica": 4, "name": "a > kubectl get", "environment": {"NOTE": "$ sacct -X\n"}}


def test_a_shells_operators_may_stand_in_quotes():
    assert job_input.parse_command("bash -c 'a && b\nc' \"|\"") == ["bash", "-c", "a && b\nc", "|"]


@given(st.integers(0, 10**9 - 1))
def test_a_size_reads_back_as_it_is_written(memory_mib):
    assert job_input.parse_memory(job_input.typed_memory(memory_mib)) == memory_mib


VALUES = st.recursive(
    st.text(max_size=12), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=3
)


@given(st.sampled_from(list(job_file.KEYS)), VALUES)
def test_any_value_is_read_or_refused_by_the_name_of_its_key(key, value):
    try:
        said = len(job_file.request_from({key: value}))
    except Refusal as refusal:
        said = str(refusal).partition(":")[0]
    assert said in (1, key)
