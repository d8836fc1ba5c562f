# The defaults as they are, on MotionSense, tested on people held out.
window: 128
partition: natural
test-owners: 0.25
eval-every: 0
guard: 0
sweep:
  seed: [1, 2, 3]
  method:
    default:
    dense: {keep: 1}
    dense FedAvg: {keep: 1, server-optimizer: none, lr: 0.1}
