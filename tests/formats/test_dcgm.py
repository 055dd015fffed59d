import pytest

from formats.dcgm import read_gpu_metrics
from formats.errors import UnreadableFile
from formats.recognition import recognise


def sample(metric, gpu, value, labels='Hostname="g1"'):
    return f'DCGM_FI_{metric}{{gpu="{gpu}",UUID="GPU-{gpu}",modelName="NVIDIA L4",{labels}}} {value}\n'


def test_each_gpu_counts_once_and_is_idle_by_its_utilisation():
    metrics = read_gpu_metrics(
        sample("DEV_GPU_TEMP", 0, 40) + sample("DEV_GPU_UTIL", 0, 0) + sample("DEV_GPU_UTIL", 1, "97 1700000000000")
    )
    assert [(gpu.model, gpu.busy_percent) for gpu in metrics.gpus] == [("NVIDIA L4", 0), ("NVIDIA L4", 97)]
    assert (metrics.idle_gpus, metrics.hosts, metrics.warnings) == (1, ["g1"], ())


def test_a_gpu_in_mig_mode_is_as_busy_as_its_busiest_slice():
    slices = [sample("PROF_GR_ENGINE_ACTIVE", 0, busy, f'GPU_I_ID="{n}"') for n, busy in enumerate([0, 0.5])]
    assert [gpu.busy_percent for gpu in read_gpu_metrics("".join(slices)).gpus] == [50]


@pytest.mark.parametrize("missing", ["NaN", 2**63 - 16])
def test_a_gpu_without_a_reading_is_not_called_idle(missing):
    metrics = read_gpu_metrics(sample("DEV_GPU_UTIL", 0, missing))
    assert metrics.idle_gpus == 0
    assert "no utilisation" in metrics.warnings[0]


@pytest.mark.parametrize(
    ("labels", "hosts"), [('Hostname="dcgm-exporter-x7k2p"', []), ('Hostname="dcgm-exporter-x7k2p",node="k1"', ["k1"])]
)
def test_the_exporters_pod_is_not_taken_for_a_host(labels, hosts):
    assert read_gpu_metrics(sample("DEV_GPU_UTIL", 0, 0, labels)).hosts == hosts


def test_names_in_lower_case_are_read_alike():
    text = sample("DEV_GPU_UTIL", 0, 0, 'pod_name="fit",pod_namespace="nlp"') + sample("DEV_GPU_UTIL", 1, 80)
    source = recognise(text.lower().encode())
    found = [(gpu.uuid, gpu.idle, gpu.pod, gpu.host) for gpu in read_gpu_metrics(source.text).gpus]
    assert (source.format, found) == ("dcgm", [("gpu-0", True, "nlp/fit", ""), ("gpu-1", False, "", "g1")])


def test_a_cut_line_is_refused():
    with pytest.raises(UnreadableFile, match=r"line 2: .* cut short"):
        read_gpu_metrics(sample("DEV_GPU_UTIL", 0, 0) + sample("DEV_GPU_UTIL", 1, 0)[:40])
