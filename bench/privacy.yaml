# `make bench-privacy`: accuracy at three budgets, for docs/privacy.md.
data: /usr/share/datasets/fashion-mnist
model: cnn
scaling: "0.29:0.35"
partition: "dirichlet:0.5"
clients: 3000
per-round: 300
rounds: 100
keep: 0.1
aggregate: truncated
budget: uniform
batch: 5
lr: 0.1
server-optimizer: muon
eval-every: 0
sweep:
  seed: [1, 2, 3]
  epsilon:
    "1": {dp-epsilon: 1, dp-clip: 0.1}
    "4": {dp-epsilon: 4, dp-clip: 0.1}
    "8": {dp-epsilon: 8, dp-clip: 0.1}
    no privacy: {guard: 0}
