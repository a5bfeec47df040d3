# prior_filter, its ablations and its rivals, on class-ordered shop photos. Set data.root.
data: {use: pair_folders, name: products, size: 64}
holdout: seen_pairs
backbone: resnet18
train: {epochs: 4, lr: 3e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts:
  - iid
  - {use: class_shift, tasks: 6, occurrences: {sweep: [1, 2, 5, 10, 20]}}
  - {use: class_attribute_shift, tasks: 6, occurrences: 10}
  - dirichlet
methods:
  - static
  - prior_filter
  - {use: prior_filter, name: no_look_ahead, look_ahead: false}
  - {use: prior_filter, name: no_memory, memory: 0}
  - use: lstm
    name: lstm_tuned
    epochs: 1
    frozen: true
    tune: {use: class_shift, tasks: 6, occurrences: 10}
    tune_epochs: 2
  - flh_ftl
  - lame
  - em
  - bbse
repeats: 5
baseline: static
