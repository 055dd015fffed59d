from scheduling.engine import Node
from scheduling.engine.placement import Placer
from tests.scheduling.engine.bench import Bench


def test_small_jobs_are_packed_so_that_whole_nodes_stay_whole():
    cluster = Bench(3, {"a": 24})
    cluster.place("a", 5, 1), cluster.place("a", 2, 2)
    three, four = cluster.submit("a", 3), cluster.submit("a", 4)
    cluster.decide()
    assert (cluster.nodes_of(three), cluster.nodes_of(four)) == (("n1",), ("n2",))


def test_a_gang_goes_into_as_few_racks_as_it_can():
    racks = "aabbbcccc"
    cluster = Bench([Node(f"n{index}", 8, rack=rack) for index, rack in enumerate(racks)], {"a": 72})
    for gpus, expected in [(24, "bbb"), (40, "cccca")]:
        gang = cluster.submit("a", gpus)
        cluster.decide()
        assert "".join(racks[int(name[1])] for name in cluster.nodes_of(gang)) == expected


def test_replicas_fit_nodes_of_unequal_size_all_or_none():
    cluster = Bench([Node("n0", 2), Node("n1", 4), Node("n2", 16, foreign_gpus=7)], {"a": 22})
    too_many, enough = cluster.submit("a", 16, replicas=4), cluster.submit("a", 12, replicas=3)
    assert cluster.starts() == [enough]
    assert sorted(cluster.nodes_of(enough)) == ["n1", "n2", "n2"]
    assert cluster.standing(too_many).blocker.code == "capacity-lost"


def test_replicas_that_may_not_share_a_node_get_one_each_even_by_preemption():
    cluster = Bench(2, {"a": 16})
    free = cluster.place("a", 8, 1, kind="free")
    gang = cluster.submit("a", 8, replicas=2, one_per_node=True)
    assert cluster.victims() == {free}
    cluster.wait(0.1)
    assert sorted(cluster.nodes_of(gang)) == ["n0", "n1"]


def test_cpu_and_memory_are_fitted_and_made_room_for():
    cluster = Bench([Node("n0", 8, cpu_millis=8000, memory_mib=1000)], {"a": 8})
    cluster.place("a", 1, 0, cpu_millis=1000, protected_h=4)
    hungry = cluster.place("a", 1, 0, kind="free", memory_mib=900)
    cluster.place("a", 1, 0, kind="free")
    cpus, _ = cluster.submit("a", cpu_millis=7500), cluster.submit("a", memory_mib=200)
    assert cluster.victims() == {hungry}
    assert cluster.standing(cpus).blocker.code == "cpu-or-memory"


def test_labels_choose_nodes_and_taints_keep_others_off():
    nodes = [Node("n0", 8, taints=frozenset({"flaky"})), Node("n1", 8), Node("n2", 8, labels={"net": "fast"})]
    cluster = Bench(nodes, {"a": 24})
    jobs = [cluster.submit("a", 8, labels={"net": "fast"}), cluster.submit("a", 8), cluster.submit("a", 8)]
    assert cluster.starts() == jobs[:2]
    assert cluster.standing(jobs[2]).blocker.code == "labels"
    tolerant = cluster.submit("a", 8, tolerations=frozenset({"flaky"}))
    assert cluster.starts() == [tolerant]
    assert [cluster.nodes_of(job) for job in (*jobs[:2], tolerant)] == [("n2",), ("n1",), ("n0",)]


def test_a_small_job_starts_behind_any_number_that_lack_memory():
    cluster = Bench([Node("n0", 8, memory_mib=1000)], {"a": 8})
    cluster.place("a", 1, 0, protected_h=8, memory_mib=900)
    for memory_mib in range(101, 300):
        cluster.submit("a", memory_mib=memory_mib)
    small = cluster.submit("a", memory_mib=100)
    assert cluster.starts() == [small]


def test_jobs_that_differ_only_in_memory_or_needless_tolerations_fail_to_fit_together(monkeypatch):
    cluster, tries = Bench([Node("n0", 8, memory_mib=1000)], {"a": 8}), []
    cluster.place("a", 8, 0, protected_h=8)
    for number in range(200):
        cluster.submit("a", memory_mib=300 - number, tolerations=frozenset([f"taint {number}"]))
    place = Placer.place
    monkeypatch.setattr(Placer, "place", lambda *arguments: tries.append(1) or place(*arguments))
    assert cluster.decide() == []
    assert 0 < len(tries) < 10


def test_a_free_job_that_has_been_preempted_often_leaves_a_narrow_gap_to_others():
    cluster = Bench(50, {"a": 400})
    cluster.place("a", 384, *range(48), protected_h=8)
    wary = cluster.submit("a", 4, kind="free", priority=1, preemptions=40)
    other = cluster.submit("a", 4, kind="free")
    assert cluster.starts() == [other]
    cluster.end(other), cluster.end(1)
    assert cluster.starts() == [wary]
