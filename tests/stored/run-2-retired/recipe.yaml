data: {use: glyphs, size: 12, per_pair: 8, styles: 2}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 3, batch_size: 32, lr: 0.003}
shifts: [inverse]
methods:
- static
- {use: shift_test, source_images: 64}
- use: adabn
  source_images: 64
  alpha:
    sweep: [0.01, 0.1]
- {use: auto, source_images: 200}
shots:
  sweep: [0, 2]
baseline: static
