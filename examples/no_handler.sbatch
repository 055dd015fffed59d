#!/bin/sh
# It says nothing about preemption, so it runs undisturbed to its end or its time limit.
#SBATCH --gres=gpu:1 --time=30
python3 no_handler.py
