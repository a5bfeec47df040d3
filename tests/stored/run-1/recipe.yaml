data: {use: glyphs, size: 12, per_pair: 8, styles: 2}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 5, batch_size: 32, lr: 0.003}
shifts:
- {use: contrast, severity: 5}
methods: [static, bn]
baseline: static
