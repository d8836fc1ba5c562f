# As targets.yaml, with most clients seeing only two or three classes.
partition: "dirichlet:0.1"
eval-every: 0
record: cut
guard: 0
sweep:
  seed: [1, 2, 3]
  side:
    keep 0.1: {keep: 0.1, lr: 0.03, server-lr: 2, server-momentum: 0.7}
    slim: {keep: 1, width: 0.36}
    mixed: {keep: "0.1:60,0.4:40", lr: 0.03, server-lr: 2, server-momentum: 0.7}
    strong alone: {keep: 0.4, absent: 0.6, augment: flip-crop}
