"""What Slurm says about its nodes, jobs and accounts, in each of its output formats."""
