"""One event as an e-mail."""

import smtplib
from collections.abc import Sequence
from contextlib import suppress

from django.conf import settings
from django.core.mail import EmailMessage, get_connection

from budgets.models import User
from notifications.errors import NotDelivered, Unconfirmed
from notifications.models import Attachment, Event


def send(user: User, event: Event, link: str, attachments: Sequence[Attachment] = ()) -> None:
    if not (user.is_active and user.email):
        raise NotDelivered(f"{user} has left, or has no address.", may_retry=False)
    footer = f"Choose what you get: {settings.SITE_URL}/inbox/settings/"
    body = "\n\n".join(filter(None, [event.title, event.text, link, f"-- \n{footer}"]))
    connection = get_connection()
    headers = {"Auto-Submitted": "auto-generated"}
    message = EmailMessage(f"[Tranche] {event.title}"[:200], body, to=[user.email], headers=headers)
    for file in attachments:
        message.attach(file.name, bytes(file.content), file.media_type)
    try:
        connection.open()
    except OSError as error:
        raise NotDelivered(f"The mail server cannot be used: {error}") from None
    try:
        connection.send_messages([message])
    except smtplib.SMTPRecipientsRefused as error:
        [(code, _)] = error.recipients.values()
        raise NotDelivered(f"The mail server answered {code}.", may_retry=code < 500) from None
    except smtplib.SMTPResponseException as error:
        raise NotDelivered(f"The mail server answered {error.smtp_code}.", may_retry=error.smtp_code < 500) from None
    except OSError:
        raise Unconfirmed("The mail server did not answer.") from None
    finally:
        with suppress(OSError):
            connection.close()
