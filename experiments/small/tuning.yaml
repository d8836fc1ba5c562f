# Every side of targets.yaml gets the same four recipes, on a seed of its own.
# Choose by validation accuracy.
validation: 0.1
eval-every: 0
guard: 0
sweep:
  seed: [0]
  partition: ["dirichlet:1", "dirichlet:0.1"]
  side:
    keep 0.1: {keep: 0.1}
    slim: {keep: 1, width: 0.36}
    mixed: {keep: "0.1:60,0.4:40"}
    strong alone: {keep: 0.4, absent: 0.6}
  recipe:
    default:
    local: {lr: 0.03, server-lr: 2, server-momentum: 0.7}
    gentle: {server-lr: 1.5}
    augmented: {augment: flip-crop}
