#!/bin/sh
#SBATCH --nodes=2 --gres=gpu:1 --cpus-per-task=2 --time=30 --requeue
srun torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint="$(uname -n):29400" with_torchrun.py
