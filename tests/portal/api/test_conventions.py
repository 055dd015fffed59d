import pytest

from scheduling.models import Job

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


def test_lists_are_paged_by_cursor_with_queries_that_do_not_grow(lab, api, django_assert_max_num_queries):
    ids, researcher = [lab.submit().pk for _ in range(25)], api("researcher")
    with django_assert_max_num_queries(3):
        first = researcher.ok("GET", "jobs?limit=20")
    second = researcher.ok("GET", first["next"].partition("/api/v1/")[2])
    assert [job["id"] for job in first["results"] + second["results"]] == ids[::-1]


def test_an_unknown_route_and_a_nul_in_an_address_are_refused_plainly(api):
    assert api("researcher")("GET", "jobs/").json()["code"] == "not_found"
    assert api("researcher")("GET", "jobs?owner=%00").status_code == 400


def test_a_number_that_no_database_can_hold_is_refused_in_a_filter(api):
    assert api("leader")("GET", "trials", {"plan": 10**20}).status_code == 400
