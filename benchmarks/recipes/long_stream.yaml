# Does a method decay? 51,000 shop photos, in 22 rounds that each end on clean ones. Set data.root.
data: {use: pair_folders, name: products, size: 32}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 2, lr: 3e-3}
shifts:
  use: sequence
  images: divided
  passes: 22
  shifts:
    - {use: shot_noise, severity: 5}
    - {use: motion_blur, severity: 5}
    - {use: frost, severity: 5}
    - {use: iid, name: clean}
methods: [static, auto]
baseline: static
