"""Tranche's Python client. It needs only the standard library."""

from tranche.checkpoints import report_checkpoint
from tranche.client import Client
from tranche.connection import ApiError, NotSignedIn, Unreachable

__all__ = ["ApiError", "Client", "NotSignedIn", "Unreachable", "report_checkpoint"]
