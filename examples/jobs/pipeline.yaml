# tranche submit -f pipeline.yaml. The steps pass their results through out/, so the hosts must share this folder.
tags: example
min-runtime: 30s
time-limit: 10m
jobs:
  prepare:
    gpus: 0
    command: python3 fit.py prepare
  train:
    after: prepare
    command: python3 fit.py train
  evaluate:
    after: train
    command: python3 fit.py evaluate
