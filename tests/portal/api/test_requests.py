import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from budgets.models import LedgerEntry
from scheduling.models import Cluster, Job

JOB = {"project": "language/pretraining", "gpus_per_replica": 2}


def test_a_refusal_is_a_problem_document_that_names_the_field(api):
    response = api("researcher")("POST", "jobs", JOB | {"project": "language/pretrainin"})
    assert (response.status_code, response["Content-Type"]) == (400, "application/problem+json")
    [error] = response.json()["errors"]
    assert error["field"] == "project"
    assert "Did you mean language/pretraining?" in error["detail"]


def test_a_mistyped_field_is_refused_rather_than_ignored(api):
    assert "gpu: Unknown" in api("researcher")("POST", "jobs", JOB | {"gpu": 8}).json()["detail"]


def test_repeating_a_creation_with_its_key_creates_nothing_more(api):
    researcher, key = api("researcher"), {"headers": {"Idempotency-Key": "once"}}
    assert researcher.ok("POST", "jobs", JOB, **key) == researcher.ok("POST", "jobs", JOB, **key)
    assert researcher("POST", "jobs", JOB | {"replicas": 2}, **key).status_code == 409
    assert Job.objects.count() == 1


def test_a_key_whose_request_was_refused_can_be_used_again(api):
    researcher, key = api("researcher"), {"headers": {"Idempotency-Key": "once"}}
    assert researcher("POST", "jobs", JOB | {"replicas": 99}, **key).status_code == 400
    assert researcher("POST", "jobs", JOB, **key).status_code == 201


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "JSON parse error"),
        (b'{"sweep": {"lr": ["1"], "lr": ["2"]}}', 400, "given twice"),
        (b"[]", 400, "Expected a dictionary"),
        (b"[" * 100_000, 400, "nested at most"),
        (b'{"project": "a\\u0000"}', 400, "NUL"),
        (b'{"project": "a\\ud800"}', 400, "surrogate"),
        (b'{"project": "x", "replicas": NaN}', 400, "JSON parse error"),
        (b" " * 17 * 2**20, 413, "at most 16 MiB"),
    ],
    ids=range(8),
)
def test_a_malformed_body_is_refused_with_its_cause(api, body, status, cause):
    response = api("researcher")("POST", "jobs", body, content_type="application/json")
    assert response.status_code == status
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"gpu_hours": -5}, "negative"),
        ({"gpu_hours": 1e30}, "more than any cluster"),
        ({"gpu_hours": 50_000}, "over-committed"),
        ({"gpu_hours": "12.000"}, "JSON number"),
        ({"account": "nobody"}, "no account"),
        ({"account": "vision/detection"}, "listed twice"),
    ],
)
def test_one_bad_line_refuses_all_the_budgets(api, line, cause):
    lines = [{"account": "vision/detection", "gpu_hours": 1}, {"account": "language/evals", "gpu_hours": 1} | line]
    response = api("leader")("POST", "budgets", {"cluster": "h100", "budgets": lines})
    assert cause in response.json()["detail"]
    assert not LedgerEntry.objects.exists()


def test_an_uploaded_inventory_makes_a_cluster_and_a_malformed_one_does_not(api):
    def upload(name, text):
        body = {"name": name, "inventory": SimpleUploadedFile("nodes.txt", text)}
        return api("operator")("POST", "clusters", body, format="multipart")

    assert upload("good", b"NodeName=a1 Gres=gpu:h100:4 State=IDLE\n").json()["gpus"] == 4
    assert upload("bad", b"Dear diary").json()["errors"][0]["field"] == "inventory"
    assert list(Cluster.objects.values_list("name", flat=True)) == ["good", "h100"]


def test_lists_are_paged_by_cursor_with_queries_that_do_not_grow(lab, api, django_assert_max_num_queries):
    ids, researcher = [lab.submit().pk for _ in range(25)], api("researcher")
    with django_assert_max_num_queries(3):
        first = researcher.ok("GET", "jobs?limit=20")
    second = researcher.ok("GET", first["next"].partition("/api/v1/")[2])
    assert [job["id"] for job in first["results"] + second["results"]] == ids[::-1]


def test_a_waiting_job_tells_its_place_blocker_and_start_and_a_notice_tells_who_gained(lab, api):
    lab.set_hours({lab.pretraining: 100, lab.detection: 30_000})
    hog = lab.run(gpus=8, replicas=2, min_runtime_s=3600)
    waiting = lab.submit(lab.detection)
    lab.cycle()
    [standing] = api("outsider").ok("GET", f"jobs/{waiting.pk}")["standings"]
    assert (standing["place"], standing["starts_at"]) == (1, "2027-01-01T01:05:00Z")
    assert standing["blocker"]["numbers"]
    lab.wait(hours=1)
    lab.cycle()
    notice = api("outsider").ok("GET", f"jobs/{hog.pk}")["attempts"][0]["decisions"][-1]
    assert (notice["kind"], notice["for_job"]) == ("notice", waiting.pk)
    assert notice["numbers"]


def test_an_unknown_route_and_a_nul_in_an_address_are_refused_plainly(api):
    assert api("researcher")("GET", "jobs/").json()["code"] == "not_found"
    assert api("researcher")("GET", "jobs?owner=%00").status_code == 400


def test_a_request_names_the_unit_of_what_it_asks(lab, api):
    asked = api("researcher").ok("GET", f"requests/{lab.ask(100).pk}")
    assert (asked["asked"], asked["granted"]) == ({"gpu_seconds": 360_000}, {"gpu_seconds": 0})


def test_a_long_queue_comes_in_pages(lab, api):
    jobs, path, seen = [lab.submit(gpus=8, replicas=2).pk for _ in range(3)], "clusters/h100/queue?limit=2", []
    while path:
        page = api("researcher").ok("GET", path)
        seen.append([each["job"] for each in page["results"]])
        path = page["next"] and page["next"].partition("/api/v1/")[2]
    assert seen == [jobs[:2], jobs[2:]]


def test_a_number_that_no_database_can_hold_is_refused_in_a_filter(api):
    assert api("leader")("GET", "trials", {"plan": 10**20}).status_code == 400
