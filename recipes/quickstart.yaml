# A first run, offline, in a minute or two: characters that arrive class by class.
data: glyphs
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 6, lr: 3e-3}
shifts:
  - iid
  - {use: class_shift, tasks: 5, occurrences: {sweep: [1, 20]}}
methods: [static, tau_norm, bn, tent]
baseline: static
