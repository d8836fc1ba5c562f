# `make bench-attacks`: the federation of `make run`, with a fifth of it hostile.
data: /usr/share/datasets/fashion-mnist
model: cnn
partition: "dirichlet:0.1"
keep: 0.1
rounds: 100
eval-every: 0
sweep:
  seed: [1, 2, 3]
  clients that:
    are honest: {attackers: 0}
    scale by 100: {attackers: 0.2, attack: scale}
    send noise: {attackers: 0.2, attack: noise}
    flip signs: {attackers: 0.2, attack: sign}
    flip signs and scale by 2.5: {attackers: 0.2, attack: sign, attack-size: 2.5}
    flip signs and scale by 100: {attackers: 0.2, attack: sign, attack-size: 100}
    flip labels: {attackers: 0.2, attack: labels}
  defence:
    guard: {guard: 3}
    robust: {robust: true}
    none: {guard: 0}
