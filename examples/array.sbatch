#!/bin/sh
# Each task is preempted and resumed on its own, so each has its own folder.
#SBATCH --gres=gpu:1 --time=30 --requeue --array=0-1
mkdir -p "task-$SLURM_ARRAY_TASK_ID" && cd "task-$SLURM_ARRAY_TASK_ID" || exit
srun python3 ../train.py --steps 200
