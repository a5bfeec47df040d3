# The semantic-shift paper's full grid on MIT-States. Meant for a GPU.
data: {use: mitstates, size: 224}
holdout: {sweep: [seen_pairs, unseen_pairs]}
backbone: resnet18
train: {epochs: 30, lr: 3e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts:
  - iid
  - {use: class_shift, tasks: 25, occurrences: {sweep: [1, 2, 5, 10, 20]}}
  - {use: class_attribute_shift, tasks: 25, occurrences: {sweep: [1, 2, 5, 10, 20]}}
methods:
  - {use: static, name: scratch, pretrained: false}
  - static
  - tau_norm
  - bn
  - tent
  - ttt
  - arm_cml
  - arm_bn
  - hebb
  - lstm
  - {use: arm_cml, name: arm_cml_tuned, tune: &order {use: class_shift, tasks: 25, occurrences: 10}}
  - {use: arm_bn, name: arm_bn_tuned, tune: *order}
  - {use: hebb, name: hebb_tuned, tune: *order}
  - {use: lstm, name: lstm_tuned, tune: *order}
repeats: 5
baseline: static
