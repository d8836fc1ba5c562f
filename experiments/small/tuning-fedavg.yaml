# And for plain FedAvg, whose one knob is the clients' rate.
partition: "dirichlet:1"
validation: 0.1
eval-every: 0
keep: 1
server-optimizer: none
guard: 0
sweep:
  seed: [0]
  side:
    slim FedAvg: {width: 0.36}
    dense FedAvg:
  recipe:
    rate 0.03: {lr: 0.03}
    rate 0.1: {lr: 0.1}
    rate 0.2: {lr: 0.2}
    augmented: {lr: 0.1, augment: flip-crop}
