# A first run, offline, in two minutes: characters that arrive sorted, or in fog, or both.
data: glyphs
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 5, lr: 3e-3}
shifts:
  - iid
  - &sorted {use: class_shift, tasks: 5}
  - &fog {use: fog, severity: null}  # The dense fog of EMNIST-DA. Try severities 1 to 5.
  - {use: compose, name: both, shifts: [*sorted, *fog]}
methods:
  - static
  # These adapt to the stream without labels.
  - bn
  - {use: tent, optimizer: adam, lr: 1e-3}
  - auto
baseline: static
