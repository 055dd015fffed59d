"""A form that is sent twice, by a double click, a reload or after Back, acts once.

Every form holds `{% once %}`, which gives it its CSRF token and a random number. A digest of the number and of all that
was sent is stored with the change, and a second request with that digest is only told that the work has been done.
Neither the fields nor the answer are stored, since both can hold secrets.
"""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext

from django.contrib import messages
from django.db import transaction
from django.db.models import Max
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect

from budgets.models import AuditEntry, User
from portal.models import IdempotencyRecord
from portal.pages.common.stale_forms import FACTS_FIELD

FIELD = "once"
DONE = "That has been done, once. To do it a second time, open the form again and fill it in."
DONE_AND_SHOWN = "That has been done, once. A secret is shown only the first time: if you missed it, replace it."
UNDER_WAY = "That has been sent already, and is still being worked on."


def act_once(request: HttpRequest, user: User, view: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    """Of two identical posts, the second waits for the first, and is then redirected to where the first led."""
    if request.method != "POST" or FIELD not in request.POST:
        return view()
    # Reading a file can take long, and on SQLite an open transaction holds up every other writer.
    with nullcontext() if request.FILES else transaction.atomic():
        record, is_new = IdempotencyRecord.objects.get_or_create(user=user, key=f"form:{_digest(request)}")
        if not is_new:
            return _answer_again(request, record)
        try:
            return _answer(request, record, view)
        except Exception:
            if request.FILES:
                record.delete()
            raise


def _answer(request: HttpRequest, record: IdempotencyRecord, view: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    """Keep the record if the view redirected or wrote to the audit log. Otherwise drop it, to allow a retry."""
    last_entry = AuditEntry.objects.aggregate(last=Max("pk", default=0))["last"]
    response = view()
    if isinstance(response, HttpResponseRedirect):
        record.body = response.url
    elif AuditEntry.objects.filter(pk__gt=last_entry, actor=record.user_id).exists():
        record.body = ""
    else:
        record.delete()
        return response
    record.save(update_fields=["body"])
    return response


def _answer_again(request: HttpRequest, record: IdempotencyRecord) -> HttpResponseBase:
    """The record holds where the first request led, "" if it was answered with a page, or None until it is answered."""
    messages.success(request, DONE if record.body else UNDER_WAY if record.body is None else DONE_AND_SHOWN)
    came_from = request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(came_from, request.get_host())
    url = record.body or (came_from if is_ours else request.get_full_path())
    return HttpResponseClientRedirect(url) if "HX-Request" in request.headers else HttpResponseRedirect(url)


def _digest(request: HttpRequest) -> str:
    """A hash of the URL, fields and files. It omits the CSRF token and the shown facts, which a refresh changes."""
    fields = [each for each in request.POST.lists() if each[0] not in ("csrfmiddlewaretoken", FACTS_FIELD)]
    digest = hashlib.sha256(repr((request.get_full_path(), fields)).encode())
    for _, uploads in request.FILES.lists():
        for upload in uploads:
            for chunk in upload.chunks():
                digest.update(chunk)
            upload.seek(0)
    return digest.hexdigest()
