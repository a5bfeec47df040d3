data: {use: glyphs, size: 12, per_pair: 5, styles: 2}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 2, batch_size: 32}
shifts:
- {use: gaussian_noise, severity: 3}
methods:
- static
- use: tent
  lr:
    sweep: [0.001, 0.01]
- {use: adabn, source_images: 64}
- shift_test
tuning:
  rule: source
  shifts: [iid]
baseline: static
