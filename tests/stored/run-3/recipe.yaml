data: {use: glyphs, size: 12, per_pair: 5, styles: 2}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 2, batch_size: 32}
shifts:
- use: sequence
  shifts: [gaussian_noise, fog]
methods: [static, bn]
metric: error
baseline: static
