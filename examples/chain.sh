#!/bin/sh
# The second job starts once the first has finished, however often that is preempted on the way.
set -e
training=$(sbatch --parsable --gres=gpu:1 --time=30 --requeue --wrap 'srun python3 train.py --steps 200')
sbatch --dependency="afterok:$training" --time=5 --wrap 'cp result.txt published.txt'
