"""Tranche's Python client. It needs only the standard library."""

from tranche.checkouts import code_in
from tranche.client import Client
from tranche.connection import ApiError, NotSignedIn, Unreachable
from tranche.reports import report_checkpoint, report_done, report_link

__all__ = [
    "ApiError",
    "Client",
    "NotSignedIn",
    "Unreachable",
    "code_in",
    "report_checkpoint",
    "report_done",
    "report_link",
]
