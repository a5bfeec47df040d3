# A first run, offline, in two minutes: characters that arrive sorted, or striped.
data: glyphs
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 5, lr: 3e-3}
shifts:
  - iid
  - {use: class_shift, tasks: 5}
  - stripe
methods:
  - static
  # These adapt to the stream without labels.
  - bn
  - {use: tent, optimizer: adam, lr: 1e-3}
  # These first fit to `shots` labelled images of each class. With shots: 0, auto needs none.
  - auto
  - {use: surprise, epochs: 20, lr: 0.01}
shots: 3
baseline: static
