# Eleven streams of Imagenette, for a fine-tuned ResNet-18.
# Its corruptions are kept for testing: see "Blind streams" in docs/auto.md. Set data.root.
data: {use: folder, name: imagenette, root: imagenette.zip, size: 84}
holdout: seen_pairs
backbone: resnet18
train: {epochs: 5, lr: 1e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts:
  - {use: iid, name: clean}
  - &noise {use: shot_noise, severity: 5}
  - &blur {use: motion_blur, severity: 5}
  - &frost {use: frost, severity: 5}
  - &pixelated {use: pixelate, severity: 5}
  - &ordered {use: class_shift, name: ordered, tasks: 5}
  - {use: compose, name: ordered_noise, shifts: [*ordered, *noise]}
  - {use: compose, name: third_blur, shifts: [{use: subset, classes: 0.33}, *blur]}
  - {use: compose, name: few_frost, shifts: [{use: subset, images: 64}, *frost]}
  - &video {use: video, frames: 10, scenes: 48}
  - {use: compose, name: video_noise, shifts: [*video, *noise]}
methods:
  - static
  - auto
  - {use: alpha_bn, alpha: {sweep: [0.1, 0.5, 1]}}
  - {use: neo, rate: {sweep: [null, 0.1, 0.5]}}
  - {use: stata, memory: 256, anchor_weight: {sweep: [1, 10, 100]}}
  - {use: pea, momentum: {sweep: [0.02, 0.1, 0.5]}}
  - {use: tent, optimizer: adam, lr: &rates {sweep: [1e-4, 1e-3, 5e-3]}}
  - {use: cmf, optimizer: adam, lr: *rates}
  - {use: roid, optimizer: adam, lr: *rates}
tuning:
  rule: source
  shifts: [{use: gaussian_noise, severity: 5}, {use: defocus_blur, severity: 5}]
images: 480
repeats: 3
baseline: static
