from portal import rates


def test_a_caller_has_a_burst_and_then_a_steady_rate_and_takes_nothing_from_others():
    known = rates.Rates()
    assert sum(known.admits("one", 0) for _ in range(3000)) == rates.BURST
    assert known.admits("other", 0)
    assert sum(known.admits("one", 1) for _ in range(3000)) == rates.PER_SECOND


def test_a_request_past_the_rate_is_refused_without_a_query(db, client, monkeypatch, django_assert_num_queries):
    monkeypatch.setattr(rates, "BURST", 1)
    monkeypatch.setattr(rates, "PER_SECOND", 0)
    assert client.get("/api/v1/me", headers={"Authorization": "Bearer a"}).status_code == 401
    with django_assert_num_queries(0):
        answer = client.get("/api/v1/me", headers={"Authorization": "Bearer a"})
    assert (answer.status_code, answer["Retry-After"], answer.json()["code"]) == (429, "1", "too_many_requests")
