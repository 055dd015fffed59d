import socket
import time

import pytest
from django.db import transaction

from budgets import people
from budgets.errors import Refusal
from notifications import messages, webhooks
from notifications.delivery import RETRY_AFTER_S, deliver_due
from notifications.models import Delivery
from tests.servers import HANG_UP, free_port, running_chat


@pytest.fixture
def hook(lab, chat, settings):
    settings.WEBHOOK_INTERNAL_HOSTS, settings.SITE_URL = ["127.0.0.1"], "https://tranche.example"

    def add(url=chat.url, account=lab.root, topics=("request",)):
        return webhooks.add_webhook(actor=lab.admin, name="Chat", url=url, account=account, topics=topics)

    return add


@pytest.fixture
def mails(lab, mailbox, settings):
    settings.SENDS_EMAIL, settings.EMAIL_BACKEND = True, "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", mailbox.port
    people.change_user(actor=lab.admin, user=lab.leader, email="leader@lab.example")
    return mailbox.mails


def deliver(lab, **wait):
    lab.wait(**wait)
    deliver_due()
    return Delivery.objects.values_list("state", "attempts").last()


def test_a_webhook_gets_slacks_format_once_and_typed_text_stays_text(lab, chat, hook):
    hook()
    request = lab.ask(justification="<!channel> & <https://evil.example|click>")
    assert deliver(lab) == deliver(lab, days=1) == ("sent", 1)
    assert [post["text"].split("\n") for post in chat.posts] == [
        [
            "researcher asks for 100 GPU-hours for language/pretraining on h100",
            "&lt;!channel&gt; &amp; &lt;https://evil.example|click&gt;",
            f"https://tranche.example/requests/{request.pk}/",
        ]
    ]


def test_a_webhook_hears_only_of_its_topics_and_its_part_of_the_tree(lab, hook):
    wanted, _, _ = hook(account=lab.language), hook(account=lab.vision), hook(topics=["spent"])
    lab.ask()
    assert Delivery.objects.get().webhook == wanted


def test_nothing_is_sent_about_what_was_rolled_back(lab, hook):
    hook()
    with transaction.atomic():
        lab.ask()
        transaction.set_rollback(True)
    assert not Delivery.objects.exists()


def test_a_webhook_that_is_busy_is_tried_again_when_it_asks(lab, chat, hook):
    hook(), lab.ask()
    chat.answers = [429, 503]
    assert deliver(lab) == deliver(lab, seconds=119) == ("waiting", 1)
    assert (deliver(lab, seconds=1), deliver(lab, minutes=2)) == (("waiting", 2), ("sent", 3))


@pytest.mark.parametrize(("answer", "state"), [(HANG_UP, "unconfirmed"), (404, "failed"), (302, "failed")])
def test_a_message_that_may_have_arrived_or_never_will_is_not_sent_again(lab, chat, hook, answer, state):
    hook(), lab.ask()
    chat.answers = [answer]
    assert deliver(lab) == deliver(lab, days=1) == (state, 1)
    assert len(chat.posts) == 1


def test_a_webhook_that_is_down_is_given_up_in_the_end_and_holds_no_other_up(lab, chat, hook):
    hook(), hook(f"http://127.0.0.1:{free_port()}/")
    lab.ask(), lab.ask()
    deliver(lab)
    assert len(chat.posts) == 2
    for _ in range(2 * len(RETRY_AFTER_S) + 2):
        state = deliver(lab, days=1)
    assert state == ("failed", len(RETRY_AFTER_S) + 1)
    assert "Tranche could not post to the webhook “Chat”" in lab.inbox(lab.admin)


def deliver_until(is_done):
    """As the worker does: again and again, and with little patience."""
    for _ in range(500):
        deliver_due(patience_s=0.02)
        if is_done():
            return
        time.sleep(0.02)
    pytest.fail("The deliveries did not get that far.")


def states(**which):
    return list(Delivery.objects.filter(**which).order_by("pk").values_list("state", flat=True))


def test_a_webhook_that_hangs_delays_no_other_and_gets_its_messages_in_order(lab, chat, hook):
    with running_chat() as slow:
        slow.may_answer.clear()
        hanging, sound = hook(slow.url), hook()
        lab.ask(1)
        deliver_until(lambda: states(webhook=sound) == ["sent"])
        lab.ask(2)
        deliver_until(lambda: states(webhook=sound) == ["sent", "sent"])
        assert Delivery.objects.filter(webhook=hanging).values_list("attempts", "error").last() == (0, "")
        slow.may_answer.set()
        deliver_until(lambda: states(webhook=hanging) == ["sent", "sent"])
        assert slow.posts == chat.posts


def test_a_mail_server_that_hangs_delays_no_webhook(lab, chat, hook, mails, settings):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        settings.EMAIL_PORT = mute.getsockname()[1]
        sound, _ = hook(), lab.ask()
        deliver_until(lambda: states(webhook=sound) == ["sent"])
        assert states(webhook=None) == ["unconfirmed"]
    deliver_until(lambda: states(webhook=None) == ["waiting"])


def test_a_webhook_that_raises_is_reported_and_tried_again_and_the_others_go_on(lab, chat, hook):
    broken, _ = hook(), hook()
    broken.url = "http://127.0.0.1:no-port/"
    broken.save()
    lab.ask(), lab.ask()
    deliver(lab)
    assert (states(webhook=broken), len(chat.posts)) == (["waiting", "waiting"], 2)
    assert lab.inbox(lab.operator) == ["Tranche could not post to the webhook “Chat”"]
    deliver(lab, days=1)
    assert len(lab.inbox(lab.operator)) == 2
    broken.url = chat.url
    broken.save()
    deliver(lab, days=1)
    assert (states(webhook=broken), len(chat.posts)) == (["sent", "sent"], 4)


def test_an_internal_address_is_refused_when_it_is_added_and_when_it_is_called(lab, chat, hook, settings):
    hook(), lab.ask()
    settings.WEBHOOK_INTERNAL_HOSTS = []
    assert (deliver(lab), chat.posts) == (("failed", 1), [])
    with pytest.raises(Refusal, match="is an internal address"):
        hook()


@pytest.mark.parametrize(
    "url", ["", "chat", "file:///tmp/x", "https://", "https://chat.example:99999/", "https://a\nb/"]
)
def test_what_is_no_web_address_is_refused(hook, url):
    with pytest.raises(Refusal, match="begins with https://"):
        hook(url)


def test_addresses_are_told_apart_however_they_are_written():
    inside = ["127.0.0.1", "10.1.2.3", "100.64.0.1", "fe80::1", "::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "224.0.0.1"]
    assert all(map(webhooks.is_internal, inside))
    assert not any(map(webhooks.is_internal, ["1.2.3.4", "2a00::1", "chat.example"]))


def test_an_e_mail_is_sent_once_and_typed_text_never_reaches_its_headers(lab, mails):
    people.change_user(actor=lab.admin, user=lab.researcher, name="Zoë\r\nBcc: all@lab.example")
    lab.researcher.refresh_from_db()
    lab.ask()
    assert deliver(lab) == deliver(lab, days=1) == ("sent", 1)
    [mail] = mails
    assert (mail["To"], mail["Bcc"]) == ("leader@lab.example", None)
    assert mail["Subject"].strip().startswith("[Tranche] Zoë Bcc: all@lab.example asks for 100 GPU-hours")
    assert "For a paper" in mail.get_content()


def test_a_mail_server_that_defers_is_tried_again_and_one_that_refuses_is_not(lab, mails, mailbox):
    lab.ask()
    mailbox.answers = ["451 Later", "550 No"]
    assert [deliver(lab, days=1) for _ in range(3)] == [("waiting", 1), ("failed", 2), ("failed", 2)]


def test_somebody_who_has_turned_e_mail_off_gets_none(lab, mails):
    messages.set_preferences(user=lab.leader, choices={"request": (True, False)})
    lab.ask()
    assert (deliver(lab), len(lab.inbox(lab.leader))) == (None, 1)
