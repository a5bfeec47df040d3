# ImageNet-C's four settings on your clean ImageNet photos, with a ResNet and a ViT. Set data.root.
# zoo corrupts the photos itself, so the figures are not those of papers. For a CPU, try
# data.size=112 images=128 'data.corruptions=[gaussian_noise, fog]' 'methods=[static, tent]'.
data: {use: imagenet_sample}
# Pick one with protocol=continual.
protocol: [reset, continual, mixed, sorted]
backbone:
  use: trained
  model: {sweep: [resnet50.tv_in1k, vit_small_patch16_224.augreg_in21k_ft_in1k]}
train: {epochs: 0}
holdout: published
# Each gets its published settings: see `zoo show imagenet_sample`. Those that cannot run are left out.
methods: [static, bn, tent, eata, sar, roid]
baseline: static
batch_size: 64
metric: error
