import pickle
from collections import Counter
from dataclasses import replace
from random import Random

from scheduling.engine import Engine, Start
from scheduling.engine.explain.prospects import Entry, Prospects
from tests.scheduling.engine.bench import HOUR, Bench
from tests.scheduling.engine.world import live_through


def what_happens(cluster, job):
    engine = Engine(cluster.engine.snapshot(), cluster.engine.memory())
    engine.submit(job, cluster.now)
    if any(isinstance(each, Start) and each.job == job.id for each in engine.decide(cluster.now)):
        return Entry.AT_ONCE
    standing = engine.explain(cluster.now, [job.id])[job.id]
    if standing.blocker.code == "victims-leaving":
        return Entry.AFTER_NOTICE
    if standing.promised:
        return Entry.PROMISED
    return Entry.ESTIMATED if engine.backlogs(cluster.now, [job.id]) else Entry.UNKNOWN


def test_a_prospect_says_what_the_engine_then_does_with_the_job():
    seen = Counter()
    for seed in range(12):
        cluster, chance = live_through(seed), Random(seed)
        cluster.engine.decide(cluster.now)
        prospects = Prospects(pickle.loads(pickle.dumps(cluster.engine.survey(cluster.now))))
        for _ in range(15):
            project = chance.choice([path for path in cluster.ids if "p" in path])
            kind = chance.choice(["batch", "batch", "free", "debug"])
            job = cluster.job(project, chance.choice([1, 2, 8]), kind=kind, hours=chance.choice([0.2, 4]))
            seen[prospects.of(job).entry, what_happens(cluster, job)] += 1
    wrong = sum(count for (said, done), count in seen.items() if said is not done)
    assert wrong <= seen.total() // 50, seen
    assert {said for said, _ in seen} >= {Entry.AT_ONCE, Entry.AFTER_NOTICE, Entry.ESTIMATED, Entry.UNKNOWN}


def test_a_new_job_goes_behind_its_owners_own_and_ahead_of_a_project_that_has_had_more():
    cluster = Bench(1, {"a": 4, "b": 4})
    cluster.place("a", 8, 0, protected_h=2, ran_h=20)
    for _ in range(5):
        cluster.submit("a", 8)
    cluster.engine.decide(cluster.now)
    prospects, job = Prospects(cluster.engine.survey(cluster.now)), cluster.job("a", 4)
    own, urgent = prospects.of(job), prospects.of(replace(job, priority=1))
    assert (own.jobs_ahead, urgent.jobs_ahead, prospects.of(cluster.job("b", 4)).jobs_ahead) == (5, 0, 0)
    assert (urgent.backlog.protected_s // HOUR, urgent.backlog.queued_s) == (2, 0)
    behind = cluster.job("a", 8)
    foreseen = prospects.of(behind).backlog.queued_s
    cluster.engine.submit(behind, cluster.now)
    assert foreseen == cluster.engine.backlogs(cluster.now, [behind.id])[behind.id].queued_s > 0


def test_a_survey_changes_nothing():
    cluster = live_through(3)
    before = cluster.engine.memory(), cluster.engine.explain(cluster.now)
    cluster.engine.survey(cluster.now)
    assert (cluster.engine.memory(), cluster.engine.explain(cluster.now)) == before
