from governance.alerts import raise_alerts
from notifications import messages


def told(lab, person):
    raise_alerts(), raise_alerts()
    return [title for title in lab.inbox(person) if "published" not in title]


def test_a_project_and_its_manager_hear_once_of_each_level_of_spending(lab):
    lab.set_hours({lab.pretraining: 100})
    lab.run(gpus=8)
    lab.wait(hours=9)
    assert told(lab, lab.researcher) == []
    lab.wait(hours=1)
    assert told(lab, lab.researcher) == ["language/pretraining has spent 80 % of its budget on h100"]
    lab.wait(hours=3)
    assert told(lab, lab.manager)[1:] == ["language/pretraining has spent its budget on h100"]
    assert told(lab, lab.outsider) == told(lab, lab.leader) == []


def test_running_out_early_and_a_large_surplus_are_told_once_there_is_enough_history(lab):
    lab.set_hours({lab.pretraining: 2160, lab.evals: 2160})
    lab.run(gpus=2)
    lab.wait(days=10)
    assert told(lab, lab.manager) == []
    lab.wait(days=5)
    assert told(lab, lab.manager) == [
        "language/evals will leave 2,160 GPU-hours unused on h100",
        "language/pretraining will run out on h100 around 15 February",
    ]


def test_a_project_that_could_not_get_its_hours_is_not_asked_to_give_them_back(lab):
    lab.set_hours({lab.pretraining: 2160})
    lab.submit(gpus=8)
    lab.wait(days=15)
    lab.pace(lab.pretraining)
    assert told(lab, lab.researcher) == ["language/pretraining will run out on h100 around 27 January"]


def test_a_windows_owners_hear_an_hour_before_each_opening(lab):
    lab.open_window(3, 4, recurrence="FREQ=DAILY")
    lab.wait(minutes=110)
    assert told(lab, lab.outsider) == []
    for wait in ({"minutes": 20}, {"days": 1}):
        lab.wait(**wait)
        raise_alerts()
    assert told(lab, lab.outsider) == ["“Deadline” opens on h100 at 03:00 UTC"] * 2
    assert told(lab, lab.researcher) == []


def test_people_choose_what_they_get(lab):
    messages.set_preferences(user=lab.researcher, choices={"spent": (False, True)})
    lab.set_hours({lab.pretraining: 1})
    lab.use(lab.pretraining, 1, 2)
    assert (len(told(lab, lab.researcher)), len(told(lab, lab.manager))) == (0, 1)
