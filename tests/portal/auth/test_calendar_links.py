from django.test import Client

from portal import calendar_feed


def test_replacing_a_calendar_link_ends_the_old_one_and_nobody_elses(lab, client):
    old, others = (calendar_feed.path_for(user, lab.cluster) for user in (lab.researcher, lab.leader))
    client.force_login(lab.researcher)
    page = client.post("/clusters/h100/calendar/replace-link/", follow=True).text
    lab.researcher.refresh_from_db()
    new = calendar_feed.path_for(lab.researcher, lab.cluster)
    assert (new in page, "Replace the address" in page) == (True, True)
    assert [Client().get(path).status_code for path in (old, new, others)] == [404, 200, 200]
