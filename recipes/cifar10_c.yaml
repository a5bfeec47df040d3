# CIFAR-10-C in the field's four settings, with WRN-28-10. Set data.root.
# For eata, set data.source to the binary version of CIFAR-10.
data:
  use: cifar10_c
  corruptions: [
    gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur, zoom_blur,
    snow, frost, fog, brightness, contrast, elastic_transform, pixelate, jpeg_compression,
  ]
# Pick one with protocol=continual.
protocol: [reset, continual, mixed, sorted]
# If you have downloaded its checkpoint, set backbone.file.
backbone: {use: trained, model: robustbench/cifar10/Standard}
train: {epochs: 0}
holdout: published
# Each gets its published settings: see `zoo show cifar10_c`. Those that cannot run are left out.
methods: [static, bn, tent, eata, sar, cotta, rotta, lame, roid]
baseline: static
batch_size: 200
metric: error
