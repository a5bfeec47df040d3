data: {use: glyphs, size: 12, per_pair: 5, styles: 2}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 2, batch_size: 32}
shifts:
- inverse
- use: sequence
  name: both
  shifts: [inverse, stripe]
methods:
- static
- use: tent
  lr:
    sweep: [0.001, 0.01]
- {use: finetune, epochs: 1}
- {use: bufr, epochs: 1}
shots: 1
baseline: static
