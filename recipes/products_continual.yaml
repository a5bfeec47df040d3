# The semantic-shift paper's grid on shop photos, sized for a CPU. Set data.root.
data: {use: pair_folders, name: products, size: 64}
holdout: {sweep: [seen_pairs, unseen_pairs]}
backbone: resnet18
train: {epochs: 4, lr: 3e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts:
  - iid
  - {use: class_shift, tasks: 6, occurrences: {sweep: [1, 5, 20]}}
  - {use: class_attribute_shift, tasks: 6, occurrences: {sweep: [1, 5, 20]}}
methods:
  - {use: static, name: scratch, pretrained: false}
  - static
  - tau_norm
  - bn
  - tent
  - {use: ttt, epochs: 1}
  - &arm_cml {use: arm_cml, epochs: 1, width: 8}
  - &arm_bn {use: arm_bn, epochs: 1}
  # To suit a CPU these two train on frozen features. In the paper they train end to end.
  - &hebb {use: hebb, epochs: 1, frozen: true}
  - &lstm {use: lstm, epochs: 1, frozen: true}
  - <<: *arm_cml
    name: arm_cml_tuned
    tune: &order {use: class_shift, tasks: 6, occurrences: 10}
    tune_epochs: 1
  - {<<: *arm_bn, name: arm_bn_tuned, tune: *order, tune_epochs: 1}
  - {<<: *hebb, name: hebb_tuned, tune: *order, tune_epochs: 2}
  - &lstm_tuned {<<: *lstm, name: lstm_tuned, tune: *order, tune_epochs: 2}
  # The same model with its state cleared at each image.
  - {<<: *lstm_tuned, name: lstm_tuned_cleared, memory: false}
repeats: 1
baseline: static
