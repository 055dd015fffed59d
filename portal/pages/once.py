"""A form that is sent twice, by a double click or a reload, acts once."""

import hashlib
from collections.abc import Callable

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect

from budgets.models import User
from portal.models import IdempotencyRecord

FIELD = "once"


def act_once(request: HttpRequest, user: User, view: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    """The second of two like requests waits for the first, and is then sent where that one led."""
    if request.method != "POST" or FIELD not in request.POST or "HX-Request" in request.headers:
        return view()
    digest = hashlib.sha256(f"{request.get_full_path()} {request.POST.urlencode()}".encode()).hexdigest()
    with transaction.atomic():
        record, is_new = IdempotencyRecord.objects.get_or_create(user=user, key=f"form:{digest}")
        if not is_new:
            messages.success(request, "That has been done, once.")
            return HttpResponseRedirect(record.body or "/")
        response = view()
        if isinstance(response, HttpResponseRedirect):
            record.body = response.url
            record.save(update_fields=["body"])
        else:
            record.delete()
        return response
