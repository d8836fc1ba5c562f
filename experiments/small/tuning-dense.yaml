# The same for the sides that hold the whole model.
partition: "dirichlet:1"
validation: 0.1
eval-every: 0
server-optimizer: muon
guard: 0
sweep:
  seed: [0]
  side:
    frozen residual: {keep: 0.1, residual: frozen, budget: spectral}
    dense: {keep: 1}
  recipe:
    default:
    local: {lr: 0.03, server-lr: 2, server-momentum: 0.7}
    gentle: {server-lr: 1.5}
    augmented: {augment: flip-crop}
