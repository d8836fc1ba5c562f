# `make accuracy`: the published methods on Fashion-MNIST.
data: /usr/share/datasets/fashion-mnist
server-optimizer: none
guard: 0
eval-every: 0
sweep:
  seed: [1, 2, 3]
  method:
    top-n, factors: {strategy: top-n, aggregate: factors}
    top-n, fedhm: {strategy: top-n, aggregate: fedhm}
    top-n, delta: {strategy: top-n, aggregate: delta}
    prism, factors: {strategy: prism, aggregate: factors}
    prism, fedhm: {strategy: prism, aggregate: fedhm}
    prism, delta: {strategy: prism, aggregate: delta}
    unbiased, factors: {strategy: unbiased, aggregate: factors}
    unbiased, fedhm: {strategy: unbiased, aggregate: fedhm}
    unbiased, delta: {strategy: unbiased, aggregate: delta}
    collective, factors: {strategy: collective, aggregate: factors}
    collective, fedhm: {strategy: collective, aggregate: fedhm}
    collective, delta: {strategy: collective, aggregate: delta}
    collective, fedhm, 500 rounds: {strategy: collective, rounds: 500}
    top-n, fedhm, 500 rounds: {strategy: top-n, rounds: 500}
    slim FedAvg: {keep: 1, width: 0.35}
    dense FedAvg: {keep: 1}
