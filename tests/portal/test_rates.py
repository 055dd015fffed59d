from portal.middleware import ratelimit


def test_a_caller_has_a_burst_and_then_a_steady_rate_and_takes_nothing_from_others():
    known = ratelimit.RateLimiter()
    assert sum(known.admits("one", "here", 0) for _ in range(3000)) == ratelimit.BURST
    assert known.admits("other", "here", 0)
    assert sum(known.admits("one", "here", 1) for _ in range(3000)) == ratelimit.PER_SECOND


def test_a_request_past_the_rate_is_refused_without_a_query(db, client, monkeypatch, django_assert_num_queries):
    monkeypatch.setattr(ratelimit, "BURST", 1)
    monkeypatch.setattr(ratelimit, "PER_SECOND", 0)
    assert client.get("/api/v1/me", headers={"Authorization": "Bearer a"}).status_code == 401
    with django_assert_num_queries(0):
        answer = client.get("/api/v1/me", headers={"Authorization": "Bearer a"})
    assert (answer.status_code, answer["Retry-After"], answer.json()["code"]) == (429, "1", "too_many_requests")


def test_made_up_tokens_are_limited_by_their_address_and_hold_up_no_known_caller():
    known = ratelimit.RateLimiter()
    assert known.admits("known", "here", 0)
    assert sum(known.admits(str(each), "here", 0) for each in range(3000)) == ratelimit.BURST - 1
    assert known.admits("known", "here", 0)
    assert known.admits("new", "there", 0)


def test_an_upload_past_the_limit_is_refused_unread(client):
    answer = client.post("/new-cluster/", CONTENT_LENGTH=str(66 * 2**20))
    assert (answer.status_code, answer.json()["code"]) == (413, "too_large")


def test_every_page_allows_only_its_own_scripts_and_styles(db, client):
    for path in ("/sign-in/", "/no-such-page/", "/api/v1/me"):
        policy = client.get(path)["Content-Security-Policy"]
        assert policy.startswith("default-src 'self';")
        assert "unsafe" not in policy
