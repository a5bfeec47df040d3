# Three severe corruptions in turn, at ImageNet's own size. Rivals get their published settings.
# Its corruptions are kept for testing: see "Blind streams" in docs/auto.md. Set data.root.
data: {use: imagenet_sample, size: 224}
holdout: published
backbone: {use: trained, model: microsoft/resnet-18}
train: {epochs: 0}
shifts:
  use: compose
  name: severe
  shifts:
    - {use: subset, images: 1152}
    - use: sequence
      images: divided
      shifts:
        - {use: shot_noise, severity: 5}
        - {use: motion_blur, severity: 5}
        - {use: frost, severity: 5}
methods: [static, auto, {use: roid, optimizer: nesterov}]
batch_size: 64
baseline: static
