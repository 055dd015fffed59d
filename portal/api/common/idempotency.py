import hashlib
import json
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.utils.crypto import salted_hmac
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.errors import Conflict, Refusal
from portal.api.auth.authentication import actor
from portal.models import IdempotencyRecord

MAX_KEY_LENGTH = 200

View = TypeVar("View")
Arguments = ParamSpec("Arguments")


def idempotent(
    create: Callable[Concatenate[View, Request, Arguments], Response],
) -> Callable[Concatenate[View, Request, Arguments], Response]:
    """Honour an Idempotency-Key. The answer is kept in the same transaction as what it created."""

    @wraps(create)
    def once(view: View, request: Request, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Response:
        key = request.headers.get("Idempotency-Key", "")
        if not key:
            return create(view, request, *args, **kwargs)
        if len(key) > MAX_KEY_LENGTH or not key.isprintable():
            raise Refusal(f"An Idempotency-Key has at most {MAX_KEY_LENGTH} printable characters.")
        digest = _digest(json.dumps([request.path, request.data], sort_keys=True, default=_of_file).encode())
        # Keyed, or the database would confirm guesses at a job's environment. Records of 0.1.0 hold the bare digest.
        fingerprint = salted_hmac("idempotency", digest, algorithm="sha256").hexdigest()
        with transaction.atomic():
            defaults = {"fingerprint": fingerprint}
            record, is_new = IdempotencyRecord.objects.get_or_create(defaults, user=actor(request), key=key)
            if is_new:
                record.body = create(view, request, *args, **kwargs).data
                record.save(update_fields=["body"])
            elif record.fingerprint not in (fingerprint, digest):
                raise Conflict("This Idempotency-Key has been used for a different request.")
        return Response(record.body, status=201)

    once.is_idempotent = True  # type: ignore[attr-defined]
    return once


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _of_file(upload: UploadedFile) -> list[Any]:
    return [upload.name, upload.size]
