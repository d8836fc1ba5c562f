# ResNet-18 (He et al., 2016) for small images: a 3 x 3 stem and no first
# pooling, with GroupNorm for BatchNorm. The names are torchvision's.
format: 1
layers:
  - {type: conv, name: conv1, out: 64, kernel: 3, bias: false}
  - {type: groupnorm, name: bn1, groups: 2}
  - {type: relu, name: stem}

  - {type: conv, name: layer1.0.conv1, out: 64, kernel: 3, bias: false}
  - {type: groupnorm, name: layer1.0.bn1, groups: 2}
  - {type: relu}
  - {type: conv, name: layer1.0.conv2, out: 64, kernel: 3, bias: false}
  - {type: groupnorm, name: layer1.0.bn2, groups: 2}
  - {type: add, with: stem}
  - {type: relu, name: layer1.0}

  - {type: conv, name: layer1.1.conv1, out: 64, kernel: 3, bias: false}
  - {type: groupnorm, name: layer1.1.bn1, groups: 2}
  - {type: relu}
  - {type: conv, name: layer1.1.conv2, out: 64, kernel: 3, bias: false}
  - {type: groupnorm, name: layer1.1.bn2, groups: 2}
  - {type: add, with: layer1.0}
  - {type: relu, name: layer1.1}

  - {type: conv, name: layer2.0.conv1, out: 128, kernel: 3, stride: 2, bias: false}
  - {type: groupnorm, name: layer2.0.bn1, groups: 2}
  - {type: relu}
  - {type: conv, name: layer2.0.conv2, out: 128, kernel: 3, bias: false}
  - {type: groupnorm, name: layer2.0.bn2, groups: 2}
  - {type: conv, name: layer2.0.downsample.0, from: layer1.1, out: 128, kernel: 1, stride: 2, bias: false}
  - {type: groupnorm, name: layer2.0.downsample.1, groups: 2}
  - {type: add, with: layer2.0.bn2}
  - {type: relu, name: layer2.0}

  - {type: conv, name: layer2.1.conv1, out: 128, kernel: 3, bias: false}
  - {type: groupnorm, name: layer2.1.bn1, groups: 2}
  - {type: relu}
  - {type: conv, name: layer2.1.conv2, out: 128, kernel: 3, bias: false}
  - {type: groupnorm, name: layer2.1.bn2, groups: 2}
  - {type: add, with: layer2.0}
  - {type: relu, name: layer2.1}

  - {type: conv, name: layer3.0.conv1, out: 256, kernel: 3, stride: 2, bias: false}
  - {type: groupnorm, name: layer3.0.bn1, groups: 2}
  - {type: relu}
  - {type: conv, name: layer3.0.conv2, out: 256, kernel: 3, bias: false}
  - {type: groupnorm, name: layer3.0.bn2, groups: 2}
  - {type: conv, name: layer3.0.downsample.0, from: layer2.1, out: 256, kernel: 1, stride: 2, bias: false}
  - {type: groupnorm, name: layer3.0.downsample.1, groups: 2}
  - {type: add, with: layer3.0.bn2}
  - {type: relu, name: layer3.0}

  - {type: conv, name: layer3.1.conv1, out: 256, kernel: 3, bias: false}
  - {type: groupnorm, name: layer3.1.bn1, groups: 2}
  - {type: relu}
  - {type: conv, name: layer3.1.conv2, out: 256, kernel: 3, bias: false}
  - {type: groupnorm, name: layer3.1.bn2, groups: 2}
  - {type: add, with: layer3.0}
  - {type: relu, name: layer3.1}

  - {type: conv, name: layer4.0.conv1, out: 512, kernel: 3, stride: 2, bias: false}
  - {type: groupnorm, name: layer4.0.bn1, groups: 2}
  - {type: relu}
  - {type: conv, name: layer4.0.conv2, out: 512, kernel: 3, bias: false}
  - {type: groupnorm, name: layer4.0.bn2, groups: 2}
  - {type: conv, name: layer4.0.downsample.0, from: layer3.1, out: 512, kernel: 1, stride: 2, bias: false}
  - {type: groupnorm, name: layer4.0.downsample.1, groups: 2}
  - {type: add, with: layer4.0.bn2}
  - {type: relu, name: layer4.0}

  - {type: conv, name: layer4.1.conv1, out: 512, kernel: 3, bias: false}
  - {type: groupnorm, name: layer4.1.bn1, groups: 2}
  - {type: relu}
  - {type: conv, name: layer4.1.conv2, out: 512, kernel: 3, bias: false}
  - {type: groupnorm, name: layer4.1.bn2, groups: 2}
  - {type: add, with: layer4.0}
  - {type: relu, name: layer4.1}

  - {type: globalpool}
  - {type: linear, name: fc, out: classes}
