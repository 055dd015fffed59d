"""Placement and the choice of victims, against versions that are plain and slow, and keep no index."""

from collections import Counter
from itertools import product
from random import Random

import pytest

from scheduling.engine import Attempt, Node, Start
from tests.scheduling.engine.bench import HOUR, NOTICE_S, START, Bench


def a_busy_cluster(chance):
    """The claimant is entitled to everything. The others have used more than their share, each by another amount."""
    nodes = [Node(f"n{index:02}", chance.choice([4, 8, 8]), cpu_millis=16_000) for index in range(chance.randint(2, 9))]
    cluster = Bench(nodes, {"claimant": 100, "a": 1, "b": 1})
    cluster.has_used("a", 500), cluster.has_used("b", 100)
    attempts = []
    for node in nodes:
        gpus, cpu_millis = node.gpus, node.cpu_millis
        while gpus and chance.random() < 0.9:
            size, cpu = min(chance.choice([1, 1, 2, 4, 8]), gpus), min(chance.choice([0, 0, 6000]), cpu_millis)
            kind, priority = chance.choice(["batch", "batch", "free"]), chance.choice([0, 0, 1])
            job = cluster.job(chance.choice("ab"), size, kind=kind, priority=priority, cpu_millis=cpu)
            protected_s = HOUR if kind == "batch" and chance.random() < 0.2 else 0
            attempts.append(Attempt(job, (node.name,), START - chance.randint(301, 1800), START + protected_s))
            gpus, cpu_millis = gpus - size, cpu_millis - cpu
    cluster.rebuild(attempts=attempts)
    return cluster, attempts


def slots(job, node, attempts):
    there = [each.job for each in attempts if node.name in each.nodes]
    gpus, cpu_millis = node.gpus - sum(j.gpus for j in there), node.cpu_millis - sum(j.cpu_millis for j in there)
    return min(gpus // job.gpus_per_replica, cpu_millis // job.cpu_millis if job.cpu_millis else job.replicas)


def best_fit(job, nodes, attempts):
    """The tightest nodes, until one holds all replicas or those so far do together."""
    taken = []
    for node in sorted(nodes, key=lambda n: n.gpus - sum(each.job.gpus for each in attempts if n.name in each.nodes)):
        if (count := slots(job, node, attempts)) >= job.replicas:
            return [node.name] * job.replicas
        taken += [node.name] * count
        if len(taken) >= job.replicas:
            return taken[: job.replicas]
    return None


def cheapest_victims(cluster, job, attempts):
    """On each node take jobs in order until it fits, and give back the needless. Then take the best node."""

    def tier(attempt):
        other = attempt.job
        return (0, 0) if other.job_class == "free" else (1 if other.project == cluster.ids["a"] else 2, other.priority)

    def price(attempt):
        other, bother = attempt.job, 600 if attempt.job.job_class == "free" else 1800
        return (other.gpus * (other.notice_s + 180 + START - attempt.started_at) + bother) / min(other.gpus, job.gpus)

    options = []
    for node in cluster.nodes:
        unprotected = [each for each in attempts if node.name in each.nodes and each.protected_until <= START]
        victims = []

        def fits(victims, node=node):
            return slots(job, node, [each for each in attempts if each not in victims]) > 0

        for each in sorted(unprotected, key=lambda each: (tier(each), price(each), each.job.id)):
            victims += [] if fits(victims) else [each]
        if fits(victims):
            for each in victims[::-1]:
                if fits(rest := [other for other in victims if other is not each]):
                    victims = rest
            cost = sum(price(each) * min(each.job.gpus, job.gpus) for each in victims)
            options.append((max(map(tier, victims)), cost, node.name, {each.job.id for each in victims}))
    return min(options)[-1] if options else set()


@pytest.mark.parametrize("first_seed", [0, 100, 200])
def test_the_engine_places_and_preempts_as_the_reference_does(first_seed):
    seen = Counter()
    for seed, gpus in product(range(first_seed, first_seed + 100), [1, 2, 4, 8]):
        chance = Random(seed)
        cluster, attempts = a_busy_cluster(chance)
        job = cluster.jobs[cluster.submit("claimant", gpus, cpu_millis=chance.choice([0, 8000]))]
        decisions = cluster.decide()
        if nodes := best_fit(job, cluster.nodes, attempts):
            assert [list(each.nodes) for each in decisions] == [nodes], seed
        else:
            assert {each.job for each in decisions} == cheapest_victims(cluster, job, attempts), seed
        seen["start" if nodes else min(len(decisions), 2)] += 1
    assert seen.keys() == {"start", 0, 1, 2}


def test_a_gang_is_placed_as_the_reference_does_and_preempts_nobody_whom_it_could_do_without():
    seen = Counter()
    for seed, (replicas, gpus) in product(range(100), [(2, 1), (3, 2), (2, 4), (2, 8)]):
        cluster, attempts = a_busy_cluster(Random(seed))
        job = cluster.jobs[cluster.submit("claimant", replicas * gpus, replicas=replicas)]

        def fits_without(gone, cluster=cluster, attempts=attempts, job=job):
            return best_fit(job, cluster.nodes, [each for each in attempts if each.job.id not in gone])

        decisions = cluster.decide()
        victims = {each.job for each in decisions if not isinstance(each, Start)}
        if nodes := fits_without(()):
            assert [list(each.nodes) for each in decisions] == [nodes], seed
        elif fits_without({each.job.id for each in attempts if each.protected_until <= START}):
            assert fits_without(victims), seed
            assert not any(fits_without(victims - {spared}) for spared in victims), seed
            assert cluster.standing(job.id).starts_at <= START + NOTICE_S
        else:
            assert not victims, seed
        seen[bool(nodes), bool(victims)] += 1
    assert len(seen) == 3
