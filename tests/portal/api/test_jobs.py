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
