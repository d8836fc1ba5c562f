# FedAvg, to set beside strategies.yaml.
model: resnet18
clients: 100
per-round: 10
partition: "dirichlet:0.1"
scaling: each
rounds: 1000
epochs: 2
batch: 32
lr: 0.1
schedule: cosine
momentum: 0.9
decay: 0.0001
clip-lr: 10
clip-norm: 0
sampler: conditional-poisson
svd: exact
budget: uniform
server-optimizer: none
capacity-weight: 0
eval-every: 50
keep: 1
aggregate: fedhm
guard: 0
sweep:
  seed: [1, 2, 3]
  model-size:
    dense:
    slim as keep 0.1: {width: 0.34}
    slim as keep 0.2: {width: 0.48}
