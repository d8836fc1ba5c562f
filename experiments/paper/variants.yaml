# One change each to a run of strategies.yaml at keep 0.1.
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
record: cut
guard: 0
sweep:
  seed: [1, 2, 3]
  variant:
    top-n, keep 0.05, half the spectrum: {strategy: top-n, keep: 0.05, svd: "randomized:0.5"}
    collective, keep 0.05, half the spectrum: {strategy: collective, keep: 0.05, svd: "randomized:0.5"}
    unbiased, no ClipLR: {strategy: unbiased, clip-lr: 0}
    collective, systematic: {strategy: collective, sampler: systematic}
    schatten-4: {strategy: schatten-4}
  aggregate: [factors, fedhm]
