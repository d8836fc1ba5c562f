# One change each to the truncated rule with muon.
aggregate: truncated
partition: "dirichlet:1"
eval-every: 0
record: cut
guard: 0
sweep:
  seed: [1, 2, 3]
  change:
    none:
    uniform budget: {budget: uniform}
    no truncation: {aggregate: delta, strategy: top-n, budget: spectral,
                    server-optimizer: muon}
    frozen residual: {residual: frozen, aggregate: delta, budget: spectral,
                      server-optimizer: muon, lr: 0.03, server-lr: 2,
                      server-momentum: 0.7}
    no server optimiser: {server-optimizer: none, lr: 0.1}
    fedavgm: {server-optimizer: fedavgm, server-momentum: 0.6, lr: 0.05}
    fedadam: {server-optimizer: fedadam, lr: 0.03}
    fedyogi: {server-optimizer: fedyogi, lr: 0.03}
    mixed: {keep: "0.1:60,0.4:40"}
    mixed, no fade: {keep: "0.1:60,0.4:40", fade: 0}
