# tranche submit -f roles.yaml: a trainer that asks two servers for rollouts, and tells a head how far it is.
name: trainer with servers
tags: example
min-runtime: 30s
time-limit: 10m
ends-with: trainer
roles:
  trainer:
    gpus: 2
    command: python3 rollouts.py train
  server:
    replicas: 2
    command: python3 rollouts.py serve
  head:
    gpus: 0
    cpus: 500m
    command: python3 rollouts.py serve
