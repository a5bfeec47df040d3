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
repeats: 1
baseline: static
