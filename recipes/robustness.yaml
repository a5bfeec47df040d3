# Can a method be left on? Seven streams, on shop photos. Set data.root.
data: {use: pair_folders, name: products, size: 64}
holdout: seen_pairs
backbone: resnet18
train: {epochs: 4, lr: 3e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts:
  - {use: iid, name: clean}
  - &ordered {use: class_shift, name: ordered, tasks: 6, occurrences: 2}
  - &noise {use: impulse_noise, name: corrupted, severity: 5}
  - {use: compose, name: both, shifts: [*ordered, *noise]}
  - use: sequence
    name: changing
    images: divided
    shifts: &several
      - {use: fog, severity: 5}
      - {use: defocus_blur, severity: 5}
      - iid
      - {use: contrast, severity: 4}
      - {use: gaussian_noise, severity: 5}
  - {use: compose, name: single, shifts: [*noise, batches]}
  - {use: sequence, name: long, shifts: *several, images: divided, passes: 10}
methods:
  - static
  - auto
  - bn
  - prior_filter
  - flh_ftl
  # Each of these has the better of two settings on corrupted validation images.
  - {use: alpha_bn, alpha: 0.5}
  - {use: lame, affinity: knn}
  - {use: t3a, supports: 5}
  - {use: tent, optimizer: adam, lr: 5e-3}
  - {use: eata, optimizer: adam, lr: 5e-3}
  - {use: rdumb, optimizer: adam, lr: 5e-3}
  - {use: sar, lr: 0.1}
  - {use: deyo, optimizer: adam, lr: 5e-3}
  - {use: roid, optimizer: adam, lr: 5e-3}
  - rotta
baseline: static
