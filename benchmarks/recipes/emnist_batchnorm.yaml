# The unit-level surprise paper's Table 4: does batch normalisation solve the problem?
data: emnist
holdout: unseen_classes
backbone: cnn5_bn
train: {epochs: 10, batch_size: 128, optimizer: sgd, lr: 0.05}
shifts:
  - {use: background, name: crystals, texture: crystals}
  - {use: fog, severity: null}  # With no severity, EMNIST-DA's version and not ImageNet-C's.
  - {use: gaussian_blur, name: blur}
  - {use: background, name: grass, texture: grass}
  - {use: impulse_noise, name: impulse, severity: null}
  - {use: background, name: sky, texture: sky}
  - stripe
  - {use: new_classes, name: H1, classes: [37, 38, 39, 40, 41]}
  - {use: new_classes, name: H2, classes: [42, 43, 44, 45, 46]}
  - {use: new_classes, name: H3, classes: [37, 39, 41, 43, 45]}
methods:
  - static
  - {use: adabn_map, name: adabn}
  - {use: finetune, name: norm, layers: norm}
  - {use: finetune, name: conv1, layers: conv1}
  - {use: finetune, name: conv2, layers: conv2}
  - {use: finetune, name: conv3, layers: conv3}
  - {use: finetune, name: fc1, layers: fc1}
  - {use: finetune, name: fc2, layers: fc2}
  - {use: finetune, name: fc1_fc2, layers: [fc1, fc2]}
  - {use: finetune, name: sgd, layers: all}
shots: 5
seeds: [0]
batch_size: 256
baseline: static
