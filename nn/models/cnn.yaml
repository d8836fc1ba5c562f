# Four convolutions and a hidden layer: 193,274 parameters on Fashion-MNIST.
format: 1
layers:
  - {type: conv, name: conv1, out: 16, kernel: 5, stride: 2, bias: false}
  - {type: groupnorm, name: norm1, groups: 2}
  - {type: relu}
  - {type: conv, name: conv2, out: 32, kernel: 3, stride: 2, bias: false}
  - {type: groupnorm, name: norm2, groups: 2}
  - {type: relu}
  - {type: conv, name: conv3, out: 64, kernel: 3, stride: 2, bias: false}
  - {type: groupnorm, name: norm3, groups: 2}
  - {type: relu}
  - {type: conv, name: conv4, out: 64, kernel: 3, bias: false}
  - {type: groupnorm, name: norm4, groups: 2}
  - {type: relu}
  - {type: linear, name: fc, out: 128, bias: false}
  - {type: groupnorm, name: norm5, groups: 2}
  - {type: relu}
  - {type: linear, name: head, out: classes}
