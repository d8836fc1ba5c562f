# The defaults as they are, on FEMNIST by writer.
partition: natural
eval-every: 0
guard: 0
sweep:
  seed: [1, 2, 3]
  method:
    default:
    collective, fedhm: {strategy: collective}
    top-n, fedhm: {strategy: top-n}
    slim: {keep: 1, width: 0.39}
    dense: {keep: 1}
    dense FedAvg: {keep: 1, server-optimizer: none, lr: 0.1}
