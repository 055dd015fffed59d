"""Tranche as a Kubernetes scheduler."""
