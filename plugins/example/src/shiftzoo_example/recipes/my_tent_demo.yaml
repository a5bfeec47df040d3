# TENT against no adaptation, on characters in fog. It runs offline.
data: {use: glyphs, size: 16}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 4, lr: 3e-3}
shifts: [iid, fog]
methods: [static, my_tent]
