"""Tranche's Python client. It needs only the standard library."""

from tranche.client import Client
from tranche.connection import ApiError, NotSignedIn, Unreachable
from tranche.reports import report_checkpoint, report_done

__all__ = ["ApiError", "Client", "NotSignedIn", "Unreachable", "report_checkpoint", "report_done"]
