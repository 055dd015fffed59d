from scheduling.accounting import metering


def test_the_scorecard_names_the_project_that_fared_worst(lab, visitor):
    look = visitor("researcher").read
    assert "has owed <strong>no hours</strong>" in look("/scorecard/")
    lab.set_hours({lab.pretraining: 8 * 90 * 24, lab.detection: 8 * 90 * 24})
    lab.run(replicas=2, gpus=8)
    lab.submit(lab.detection, gpus=8)
    lab.wait(hours=1)
    metering.meter(lab.cluster)
    page = look("/clusters/h100/scorecard/")
    assert "h100 delivered <strong>50\N{NO-BREAK SPACE}%</strong>" in page
    assert "<strong>vision/detection</strong> fared worst" in page
