"""Moving from Slurm, and back: its accounts and history in, and budgets out."""
