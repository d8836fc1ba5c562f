# The defaults as they are, on Shakespeare by speaker.
partition: natural
test-owners: 0.1
eval-every: 0
guard: 0
sweep:
  seed: [1]
  method:
    default:
    collective, fedhm: {strategy: collective}
    top-n, fedhm: {strategy: top-n}
    slim: {keep: 1, width: 0.41}
    dense: {keep: 1}
    dense FedAvg: {keep: 1, server-optimizer: none, lr: 0.1}
