"""Jobs whose replicas differ, and jobs without GPUs."""

from scheduling.engine import Node, Role
from tests.scheduling.engine.bench import HOUR, NOTICE_S, START, Bench, window

HEAD, SERVERS, TRAINER = Role(1, 0, 4000), Role(2, 2, 2000), Role(1, 8, 8000)


def a_lab(nodes=3, **options):
    return Bench([Node(f"n{n}", 8, cpu_millis=16_000) for n in range(nodes)], {"a": 16, "b": 8}, **options)


def submit_roles(cluster, *roles, **fields):
    return cluster.submit("a", replicas=sum(role.replicas for role in roles), roles=roles, **fields)


def test_roles_start_together_in_their_own_order_with_the_head_beside_the_others_and_are_charged_as_one():
    cluster = a_lab()
    job = submit_roles(cluster, HEAD, SERVERS, TRAINER)
    cluster.wait(hours=2)
    assert cluster.nodes_of(job) == ("n0", "n1", "n1", "n0")
    assert cluster.gpu_hours("a") == 24


def test_roles_preempt_only_what_they_need_and_nobody_if_one_of_them_would_not_fit():
    for protected_h, victims in [(0, 2), (1, 0)]:
        cluster = a_lab(2)
        cluster.has_used("b", 100)
        cluster.place("b", 8, 0)
        cluster.place("b", 4, 1, protected_h=protected_h), cluster.place("b", 4, 1, protected_h=protected_h)
        job = submit_roles(cluster, HEAD, SERVERS, TRAINER)
        assert len(cluster.victims()) == victims
        cluster.wait(hours=2)
        assert cluster.started_after_s(job) == protected_h * HOUR + NOTICE_S
        assert cluster.holds("b") == 4


def test_with_one_replica_on_each_node_no_two_roles_with_gpus_share_one():
    cluster = a_lab(2)
    too_many = submit_roles(cluster, Role(2, 1), Role(1, 1), one_per_node=True)
    job = submit_roles(cluster, Role(1, 2), Role(1, 1), HEAD, one_per_node=True)
    cluster.wait(hours=0.1)
    assert (cluster.nodes_of(job), list(cluster.engine.set_aside())) == (("n0", "n1", "n0"), [too_many])


def test_a_role_that_fits_no_node_or_not_beside_the_others_is_set_aside_by_its_number():
    cluster = a_lab(2)
    too_wide, too_many = submit_roles(cluster, HEAD, Role(1, 9)), submit_roles(cluster, SERVERS, Role(2, 8))
    no_room_for_head = submit_roles(cluster, TRAINER, Role(1, 0, 9000))
    reasons = {job: (reason.code, reason.numbers["role"]) for job, reason in cluster.engine.set_aside().items()}
    assert reasons == {too_wide: ("too-wide", 1), too_many: ("too-large", 0), no_room_for_head: ("too-large", 1)}


def test_a_job_without_gpus_takes_the_busiest_node_and_gives_way_at_once_even_to_a_free_job():
    cluster = a_lab(2)
    cluster.place("b", 8, 1, protected_h=5)
    first, second = (cluster.submit("a", 0, kind="free", cpu_millis=12_000) for _ in range(2))
    cluster.wait(hours=0.1)
    assert cluster.nodes_of(first) + cluster.nodes_of(second) == ("n1", "n0")
    cluster.submit("b", 1, kind="free", cpu_millis=8000)
    assert cluster.victims() == {second}


def test_a_job_without_gpus_leaves_for_maintenance():
    cluster = a_lab(1, windows=[window("maintenance", 1, 2)])
    job = cluster.submit("a", 0, kind="free", cpu_millis=1000)
    cluster.wait(hours=1.5)
    assert ([notice.leave_by for notice in cluster.notices(job)], cluster.running) == ([START + HOUR], {})
