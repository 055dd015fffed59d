import io

import openpyxl
import pytest

from budgets import clock, people
from budgets.periods import current_period
from notifications import messages
from notifications.delivery import deliver_due
from notifications.models import Attachment
from portal.reports import quarterly_email
from portal.reports.tasks import send_reports
from scheduling.models import Cluster
from tests.portal.reports.quarter import end, report_outside


@pytest.fixture
def mails(lab, mailbox, settings):
    lab.set_hours({lab.pretraining: 100, lab.detection: 50})
    settings.SENDS_EMAIL, settings.EMAIL_BACKEND = True, "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", mailbox.port
    for user in (lab.leader, lab.manager, lab.researcher):
        people.change_user(actor=lab.admin, user=user, email=f"{user.username}@lab.example")
    return mailbox.mails


def send(lab, **wait):
    lab.wait(**wait)
    send_reports()
    deliver_due()


def test_each_manager_gets_their_own_workbook_once_when_the_last_hour_is_metered(lab, mails, mailbox):
    lab.traveller.move_to(current_period().ends_at)
    send(lab)
    assert mails == []
    Cluster.objects.update(metered_until=clock.now())
    mailbox.answers.append("451 Try later")
    for minutes in (0, 1, 1, 120):
        send(lab, minutes=minutes)
    files = {mail["To"]: next(mail.iter_attachments()) for mail in mails}
    assert len(mails) == 2
    assert files["leader@lab.example"].get_filename() == "test-lab-2027-Q1-workbook.xlsx"
    summary = openpyxl.load_workbook(io.BytesIO(files["manager@lab.example"].get_content()), data_only=True)["Summary"]
    assert (summary["A1"].value, summary["B6"].value) == ("language, 2027-Q1", 100)
    assert not Attachment.objects.exists()


def test_a_workbook_that_is_too_large_is_linked_and_whoever_declined_e_mail_gets_none(lab, mails, monkeypatch):
    monkeypatch.setattr(quarterly_email, "MOST_ATTACHED_BYTES", 1000)
    messages.set_preferences(user=lab.leader, choices={"quarter": (True, False)})
    end(lab)
    send(lab)
    [mail] = mails
    assert "too large" in mail.get_content()
    assert "/exports/?period=2027-Q1&account=language" in mail.get_content()
    assert lab.inbox(lab.leader)[-1] == "The report of Test Lab for 2027-Q1"


def test_a_quarter_that_was_only_imported_afterwards_is_not_reported(lab):
    end(lab)
    report_outside(lab, "run", 1, 2)
    Cluster.objects.update(metered_until=clock.now())
    send_reports()
    assert not any("report" in title for title in lab.inbox(lab.leader))


def test_a_worker_that_is_weeks_late_still_sends_the_report(lab):
    lab.set_hours({lab.pretraining: 100})
    end(lab)
    lab.wait(days=60)
    send_reports()
    assert lab.inbox(lab.leader)[-1] == "The report of Test Lab for 2027-Q1"
