"""Trials run on a queue of their own."""
