"""Slack-compatible webhooks: setting them up, and posting to one."""

import ipaddress
import socket
import ssl
import uuid
from collections.abc import Sequence
from html import escape

import httpx
from django.conf import settings
from django.db import transaction

from budgets import audit
from budgets.access import Access
from budgets.encryption import KeyMissing
from budgets.errors import Refusal
from budgets.models import Account, User
from notifications.errors import NotDelivered, Unconfirmed
from notifications.models import Delivery, Event, Topic, Webhook

TIMEOUT_S = 10
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


@transaction.atomic
def add_webhook(*, actor: User, name: str, url: str, account: Account, topics: Sequence[str]) -> Webhook:
    Access(actor).require_administrator()
    if not topics or not set(topics) <= set(Topic.values):
        raise Refusal(f"Choose one or more of the topics {', '.join(Topic.values)}.", field="topics")
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or not 0 < (parsed.port or 1) < 2**16:
        raise Refusal("A webhook's address begins with https://, and names a host.", field="url")
    if not _is_allowed(parsed.host) and (parsed.host == "localhost" or is_internal(parsed.host)):
        raise Refusal(_internal(parsed.host), field="url")
    webhook = Webhook(name=name, account=account, topics=sorted(set(topics)))
    webhook.url = str(parsed)
    webhook.save()
    audit.record(actor, "webhook.add", webhook, account=account, after={"host": webhook.host, "topics": webhook.topics})
    return webhook


@transaction.atomic
def remove_webhook(*, actor: User, webhook: Webhook) -> None:
    Access(actor).require_administrator()
    audit.record(actor, "webhook.remove", webhook, account=webhook.account, before={"host": webhook.host})
    webhook.delete()


@transaction.atomic
def send_test(*, actor: User, webhook: Webhook) -> Delivery:
    Access(actor).require_administrator()
    title = f"{actor} is testing the webhook “{webhook}”."
    event = Event.objects.create(key=uuid.uuid4().hex, topic="", title=title, path="/")
    return Delivery.objects.create(event=event, webhook=webhook)


def post(webhook: Webhook, event: Event, link: str) -> None:
    """Resolve the host once and call that address, so that DNS rebinding cannot reach an internal one."""
    try:
        url = httpx.URL(webhook.url)
    except KeyMissing as error:
        raise NotDelivered(str(error), may_retry=False) from None
    host = url.raw_host.decode()
    headers = {"Host": url.netloc.decode(), "Idempotency-Key": event.key, "User-Agent": "Tranche"}
    body = {"text": slack_text(event, link), "mrkdwn": False}
    failure = "It has no address."
    with httpx.Client(timeout=TIMEOUT_S, trust_env=False, verify=ssl.create_default_context()) as client:
        for address in _addresses(host):
            pinned, extensions = url.copy_with(host=address), {"sni_hostname": host}
            try:
                with client.stream("POST", pinned, json=body, headers=headers, extensions=extensions) as response:
                    return _check_response(response)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                failure = f"{host} cannot be reached: {error or 'it does not answer'}."
            except httpx.TransportError:
                raise Unconfirmed(f"{host} did not answer.") from None
    raise NotDelivered(failure)


def slack_text(event: Event, link: str) -> str:
    """Slack reads <…> as a link or a mention, and wants these three characters escaped."""
    return escape("\n".join(filter(None, [event.title, event.text, link])), quote=False)


def is_internal(host: str) -> bool:
    """Whether the text is an IP address outside the public internet."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    if isinstance(address, ipaddress.IPv6Address):
        inside = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or inside or address
    return not address.is_global or address.is_multicast


def _addresses(host: str) -> list[str]:
    try:
        found = [str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        raise NotDelivered(f"The name {host} cannot be looked up.") from None
    if not _is_allowed(host) and any(map(is_internal, found)):
        raise NotDelivered(_internal(host), may_retry=False)
    return found[:3]


def _check_response(response: httpx.Response) -> None:
    if not response.is_success:
        wait = response.headers.get("Retry-After", "")
        raise NotDelivered(
            f"It answered {response.status_code}.",
            may_retry=response.is_server_error or response.status_code in (408, 429),
            retry_after_s=int(wait) if wait.isascii() and wait.isdigit() and len(wait) < 6 else 0,
        )


def _is_allowed(host: str) -> bool:
    return host.lower() in settings.WEBHOOK_INTERNAL_HOSTS


def _internal(host: str) -> str:
    return f"{host} is an internal address. To allow it, list it in TRANCHE_WEBHOOK_INTERNAL_HOSTS."
