# Each side with the recipe that had the best validation accuracy in tuning.yaml,
# tuning-dense.yaml or tuning-fedavg.yaml.
partition: "dirichlet:1"
eval-every: 0
record: cut
guard: 0
sweep:
  seed: [1, 2, 3]
  side:
    keep 0.1: {keep: 0.1}
    slim: {keep: 1, width: 0.36, lr: 0.03, server-lr: 2, server-momentum: 0.7}
    mixed: {keep: "0.1:60,0.4:40"}
    strong alone: {keep: 0.4, absent: 0.6, augment: flip-crop}
    frozen residual: {residual: frozen, budget: spectral, server-optimizer: muon,
                      lr: 0.03, server-lr: 2, server-momentum: 0.7}
    dense: {keep: 1, augment: flip-crop}
    slim FedAvg: {keep: 1, width: 0.36, server-optimizer: none, lr: 0.1}
    dense FedAvg: {keep: 1, server-optimizer: none, lr: 0.1}
