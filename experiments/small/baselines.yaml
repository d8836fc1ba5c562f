# FedAvg, to set beside strategies.yaml.
rounds: 60
eval-every: 15
keep: 1
server-optimizer: none
lr: 0.1
guard: 0
sweep:
  seed: [1, 2]
  model-size:
    dense:
    slim as keep 0.1: {width: 0.36}
    slim as keep 0.2: {width: 0.49}
