# Small, and with no normalisation, so that bounds stay useful.
format: 1
layers:
  - {type: conv, out: 16, kernel: 4, stride: 2, padding: 1}
  - {type: relu}
  - {type: conv, out: 32, kernel: 4, stride: 2, padding: 1}
  - {type: relu}
  - {type: linear, out: 100}
  - {type: relu}
  - {type: linear, out: classes}
