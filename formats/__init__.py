"""Readers of outside files: text, tables and numbers, and what Slurm, Kubernetes and DCGM write."""
