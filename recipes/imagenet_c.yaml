# ImageNet-C in the field's four settings, with ResNet-50. Meant for a GPU. Set data.root.
# Papers test on RobustBench's 5,000 photos: set data.subset to its imagenet_test_image_ids.txt.
# For eata, set data.source to clean training images.
data:
  use: imagenet_c
  per_class: 50
  corruptions: [
    gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur, zoom_blur,
    snow, frost, fog, brightness, contrast, elastic_transform, pixelate, jpeg_compression,
  ]
# Pick one with protocol=continual.
protocol: [reset, continual, mixed, sorted]
# The papers' ViT is backbone.model=torchvision/vit_b_16.imagenet1k_v1.
backbone: {use: trained, model: torchvision/resnet50.imagenet1k_v1}
train: {epochs: 0}
holdout: published
# Each gets its published settings: see `zoo show imagenet_c`. Those that cannot run are left out.
methods: [static, bn, tent, eata, sar, cotta, rotta, lame, roid]
baseline: static
batch_size: 64
metric: error
