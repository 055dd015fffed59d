#!/bin/sh
# Lightning's own way on Slurm: on SIGUSR1 it saves, and requeues the job. That needs no callback.
#SBATCH --ntasks-per-node=2 --gres=gpu:2 --time=30 --signal=SIGUSR1@90
srun python3 with_lightning.py
