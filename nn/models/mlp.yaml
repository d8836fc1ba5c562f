# Three hidden layers of 256, of which the last two are factorised.
format: 1
layers:
  - {type: linear, name: fc1, out: 256}
  - {type: relu}
  - {type: linear, name: fc2, out: 256}
  - {type: relu}
  - {type: linear, name: fc3, out: 256}
  - {type: relu}
  - {type: linear, name: head, out: classes}
