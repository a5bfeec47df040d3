# How products_continual's learning rates were chosen: two for each method, on validation data.
data: {use: pair_folders, name: products, size: 64}
holdout: seen_pairs
backbone: resnet18
train: {epochs: 4, lr: 3e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts:
  - iid
  - {use: class_shift, tasks: 6, occurrences: 1}
methods:
  - static
  - {use: tent, lr: {sweep: [2.5e-4, 2.5e-2]}}
  - {use: ttt, epochs: 1, lr: {sweep: [1e-4, 1e-3]}}
  - use: arm_cml
    name: arm_cml_tuned
    width: 8
    epochs: 1
    lr: {sweep: [1e-4, 3e-4]}
    tune: &order {use: class_shift, tasks: 6, occurrences: 10}
    tune_epochs: 1
  - use: arm_bn
    name: arm_bn_tuned
    epochs: 1
    lr: {sweep: [1e-4, 3e-4]}
    tune: *order
    tune_epochs: 1
  - use: lstm
    name: lstm_tuned
    frozen: true
    epochs: 1
    lr: {sweep: [1e-4, 3e-4]}
    tune: *order
    tune_epochs: 2
  - use: hebb
    name: hebb_tuned
    frozen: true
    epochs: 1
    lr: {sweep: [1e-4, 3e-4]}
    tune: *order
    tune_epochs: 2
repeats: 2
baseline: static
split: validation
