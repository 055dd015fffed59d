# tranche submit -f sweep.yaml: fifty jobs, five at a time.
name: lr {LR}, seed {SEED}
tags: example
min-runtime: 30s
time-limit: 10m
sweep:
  LR: [0.01, 0.03, 0.1, 0.3, 1]
  SEED: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
max-running: 5
command: python3 fit.py try --lr {LR} --seed {SEED}
