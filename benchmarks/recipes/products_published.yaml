# The LSTM and the Hebbian layer as their paper trains them, beside zoo's forms. Set data.root.
data: {use: pair_folders, name: products, size: 32}
holdout: seen_pairs
backbone: {use: resnet18, precision: bfloat16}
train: {epochs: 4, lr: 3e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts:
  - iid
  - {use: class_shift, tasks: 6, occurrences: {sweep: [1, 5]}}
methods:
  - static
  # The paper's: a random start, trained end to end.
  - &lstm_paper {use: lstm, name: lstm_paper, init: paper, epochs: 2, lr: 3e-4}
  - <<: *lstm_paper
    name: lstm_paper_tuned
    tune: &order {use: class_shift, tasks: 6, occurrences: 10}
    tune_epochs: 6
  - {use: hebb, name: hebb_paper, init: paper, epochs: 5, lr: 1e-3}
  # zoo's, on frozen features.
  - {use: lstm, name: lstm_random, init: random, frozen: true, epochs: 1, tune: *order, tune_epochs: 24}
  - {use: lstm, name: lstm_tuned, frozen: true, epochs: 1, tune: *order, tune_epochs: 2}
  - {use: hebb, frozen: true, epochs: 1}
repeats: 3
baseline: static
