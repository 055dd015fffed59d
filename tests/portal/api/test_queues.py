def test_a_long_queue_comes_in_pages(lab, api):
    jobs, path, seen = [lab.submit(gpus=8, replicas=2).pk for _ in range(3)], "clusters/h100/queue?limit=2", []
    while path:
        page = api("researcher").ok("GET", path)
        seen.append([each["job"] for each in page["results"]])
        path = page["next"] and page["next"].partition("/api/v1/")[2]
    assert seen == [jobs[:2], jobs[2:]]
