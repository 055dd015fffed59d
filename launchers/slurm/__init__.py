"""Driving Slurm through its own commands."""
