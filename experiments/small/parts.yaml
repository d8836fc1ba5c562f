# One change each to the default method as targets.yaml runs it.
partition: "dirichlet:1"
eval-every: 0
record: cut
guard: 0
sweep:
  seed: [1, 2, 3]
  change:
    uniform budget: {budget: uniform}
    no truncation: {aggregate: delta, strategy: top-n, budget: spectral,
                    server-optimizer: muon}
    no server optimiser: {server-optimizer: none, lr: 0.1}
    fedavgm: {server-optimizer: fedavgm, server-momentum: 0.6, lr: 0.05}
    fedadam: {server-optimizer: fedadam, lr: 0.03}
    fedyogi: {server-optimizer: fedyogi, lr: 0.03}
    mixed, no fade: {keep: "0.1:60,0.4:40", fade: 0}
