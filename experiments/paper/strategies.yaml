# Korzhenkov and Louizos (2024) on CIFAR-10.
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
record: cut,spectrum,alignment
guard: 0
sweep:
  seed: [1, 2, 3]
  keep: ["0.1", "0.2", "0.2:60,0.4:40"]
  strategy: [top-n, prism, unbiased, collective, top-n+scaled, prism+scaled, prism+wallenius]
  aggregate: [factors, fedhm]
