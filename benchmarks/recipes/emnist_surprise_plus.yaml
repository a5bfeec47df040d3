# surprise_plus and its ablations against FlexTune, on the ten shifts and on two at once.
data: emnist
holdout: unseen_classes
backbone: cnn5
train: {epochs: 10, batch_size: 128, optimizer: sgd, lr: 0.05}
shifts:
  - &crystals {use: background, name: crystals, texture: crystals}
  - {use: fog, severity: null}  # With no severity, EMNIST-DA's version and not ImageNet-C's.
  - {use: gaussian_blur, name: blur}
  - &grass {use: background, name: grass, texture: grass}
  - {use: impulse_noise, name: impulse, severity: null}
  - {use: background, name: sky, texture: sky}
  - stripe
  - &h1 {use: new_classes, name: H1, classes: [37, 38, 39, 40, 41]}
  - &h2 {use: new_classes, name: H2, classes: [42, 43, 44, 45, 46]}
  - {use: new_classes, name: H3, classes: [37, 39, 41, 43, 45]}
  - {use: compose, name: H1_on_grass, shifts: [*h1, *grass]}
  - {use: compose, name: H2_on_crystals, shifts: [*h2, *crystals]}
methods:
  - flextune
  - surprise_plus
  - {use: surprise_plus, name: no_restoration, restoration: false}
  - {use: surprise_plus, name: no_replay, replay: false}
shots: {sweep: [2, 5]}
batch_size: 256
baseline: flextune
