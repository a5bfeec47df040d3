# CoTTA and the offline methods, on two of the streams of `robustness`. Set data.root.
data: {use: pair_folders, name: products, size: 64}
holdout: seen_pairs
backbone: resnet18
train: {epochs: 4, lr: 3e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts:
  - &noise {use: impulse_noise, name: corrupted, severity: 5}
  - {use: compose, name: both, shifts: [{use: class_shift, tasks: 6, occurrences: 2}, *noise]}
methods:
  - static
  - auto
  - cotta
  - adabn
  - shot
  - {use: bufr, epochs: 3}
  - em
  - bbse
images: 640
baseline: static
