"""A random lab from a seed: its tree, nodes, windows, jobs and faults."""

from dataclasses import replace
from random import Random

from scheduling.engine import LongBounds, Node, Notice, Role, SpentPolicy
from tests.scheduling.engine.bench import HOUR, Bench, window

HOURS = 30


def a_cluster(chance: Random, bench=Bench):
    nodes = [
        Node(
            f"n{index}",
            chance.choice([2, 4, 8, 8, 8, 8, 16]),
            cpu_millis=chance.choice([None, 32_000]),
            memory_mib=chance.choice([None, 4000]),
            labels=chance.choice([{}, {"net": "fast"}]),
            taints=frozenset(["flaky"] * (chance.random() < 0.1)),
            rack=chance.choice("ab"),
        )
        for index in range(chance.randint(2, 14))
    ]
    gpus = sum(node.gpus for node in nodes)
    paths = [
        "/".join([*(chance.choice("XY") for _ in range(chance.randint(0, 2))), f"p{number}"])
        for number in range(chance.randint(1, 6))
    ]
    budgets = {path: chance.choice([0, 1, 1, 1, 1]) * chance.uniform(0.2, 1.8) * gpus / len(paths) for path in paths}
    terms = {path: {} for path in [*paths, "X", "Y"]}
    for path, fields in terms.items():
        if chance.random() < 0.2:
            fields["cap_gpus"] = chance.randint(1, gpus)
        if path in paths and chance.random() < 0.4:
            fields["remaining_gpu_seconds"] = chance.randint(0, gpus * 4 * HOUR)
            fields["policy"] = chance.choice(list(SpentPolicy))
    windows, opens_h = [], 0
    for _ in range(chance.choice([0, 0, 1, 3])):
        opens_h += chance.uniform(1, 6)
        span, size = (opens_h, opens_h := opens_h + chance.uniform(0.5, 5)), chance.randint(1, gpus // 2)
        kind, owner = chance.choice(["shared", "exclusive", "maintenance"]), chance.choice([*paths, None])
        some = tuple(node.name for node in chance.sample(nodes, chance.randint(0, 2)))
        windows.append(window(kind, *span, nodes=some) if kind == "maintenance" else window(kind, *span, size, owner))
    return bench(nodes, budgets, terms=terms, windows=windows), paths


def live_through(seed, bench=Bench):
    chance = Random(seed)
    cluster, projects = a_cluster(chance, bench)
    busy, faulty, until = chance.uniform(3, 12), chance.random() < 0.5, cluster.now + HOURS * HOUR
    while cluster.now < until:
        roll = chance.random()
        if roll < 0.85:
            _submit(cluster, chance, chance.choice(projects))
        elif roll < 0.9 and cluster.running:
            cluster.end(chance.choice(sorted(cluster.running)), requeue=chance.random() < 0.5)
        elif roll < 0.93 and (queued := cluster.engine.snapshot().queued):
            cluster.withdraw(chance.choice(sorted(job.id for job in queued)))
        elif roll < 0.97 and cluster.running:
            _extend(cluster, chance.choice(sorted(cluster.running)), chance.uniform(0.5, 4))
        elif roll < 0.98 and cluster.running:
            cluster.change(chance.choice(sorted(cluster.running)), idle=True)
        elif faulty:
            node = chance.choice(cluster.nodes)
            cluster.set_node(replace(node, draining=not node.draining))
        if chance.random() < 0.3:
            _cancel_a_claimant(cluster, chance)
        cluster.wait(chance.expovariate(busy))
    return cluster


def _submit(cluster, chance, project):
    kind = chance.choice(["batch"] * 5 + ["free", "free", "debug", "session"])
    replicas = chance.choice([1, 1, 1, 1, 2, 3, 6]) if kind in ("batch", "free") else 1
    hours = 0.25 if kind == "debug" else chance.choice([0.1, 1, 2, 8, 8, 12] if kind == "batch" else [0.1, 1, 2, 8])
    gpus, roles, cpu_millis = chance.choice([1, 1, 2, 4, 8]), (), chance.choice([0, 0, 0, 12_000])
    if replicas in (2, 6) and chance.random() < 0.7:
        other = Role(1, 0, 9000, 500) if replicas == 2 else Role(2, chance.choice([1, 2]), 6000)
        roles = other, Role(replicas - other.replicas, gpus, cpu_millis)
    elif kind == "free" and chance.random() < 0.3:
        gpus, cpu_millis = 0, 14_000
    cluster.submit(
        project,
        replicas * gpus,
        replicas=replicas,
        roles=roles,
        time_left_s=chance.choice([None, None, HOUR, 3 * HOUR]) if kind == "batch" and hours <= 8 else None,
        one_per_node=replicas == 3,
        kind=kind,
        hours=hours,
        runs_to_limit=hours > 8,
        long=LongBounds(2, 0.8) if hours > 8 else None,
        avoided_nodes=frozenset(["n0"] * (chance.random() < 0.05)),
        work_h=chance.expovariate(0.4) + 0.01,
        owner=chance.randrange(3),
        priority=chance.choice([0, 0, 1, 2]),
        resumable=chance.random() < 0.9,
        cpu_millis=cpu_millis,
        memory_mib=chance.choice([0, 0, 0, 1500]),
        labels=chance.choice([{}] * 6 + [{"net": "fast"}]),
        tolerations=frozenset(["flaky"] * (chance.random() < 0.3)),
    )


def _cancel_a_claimant(cluster, chance):
    notices = [each for each in cluster.decide() if isinstance(each, Notice) and each.for_job]
    for notice in notices:
        if chance.random() < 0.8:
            cluster.change(notice.job, notice_for=notice.for_job)
    if notices and notices[0].for_job not in cluster.running:
        cluster.withdraw(notices[0].for_job)


def _extend(cluster, job, hours):
    if cluster.jobs[job].job_class == "free" and not cluster.engine.consider_upgrade(
        job, round(hours * HOUR), cluster.now
    ):
        cluster.upgrade(job, hours)
