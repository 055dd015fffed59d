"""Answers to questions about waiting jobs. Asking changes nothing."""
