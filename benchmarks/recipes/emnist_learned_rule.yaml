# A meta-trained update rule against the hand-made one and FlexTune, and without some of its inputs.
data: emnist
holdout: unseen_classes
backbone: cnn5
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
  - surprise
  - flextune
  - learned_rule
  - {use: learned_rule, name: surprise_only, inputs: [surprise, parents]}
  - {use: learned_rule, name: no_surprise, inputs: [gradient, importance, depth]}
  - {use: learned_rule, name: no_gradient, inputs: [surprise, parents, importance, depth]}
  - {use: learned_rule, name: no_importance, inputs: [surprise, parents, gradient, depth]}
  - {use: learned_rule, name: no_depth, inputs: [surprise, parents, gradient, importance]}
shots: {sweep: [2, 5]}
seeds: [0, 1, 2]
batch_size: 256
baseline: surprise
