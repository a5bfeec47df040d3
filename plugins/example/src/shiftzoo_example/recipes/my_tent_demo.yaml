# TENT against no adaptation, on noisy characters. It runs offline.
data: {use: glyphs, size: 16}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 4, lr: 3e-3}
shifts: [iid, {use: impulse_noise, amount: 0.17}]
methods: [static, my_tent]
