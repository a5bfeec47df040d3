# Streams of ImageNet's 1,000 classes, sized for a CPU. Rivals get their published settings.
# Its corruptions are kept for testing: see "Blind streams" in docs/auto.md. Set data.root.
data: {use: imagenet_sample, size: 112}
holdout: published
backbone: {use: trained, model: microsoft/resnet-18, precision: bfloat16}
train: {epochs: 0}
shifts:
  - use: compose
    name: continual
    shifts:
      - &drawn {use: subset, images: 1024}
      - use: sequence
        images: divided
        shifts: &corruptions
          - &noise {use: shot_noise, severity: 3}
          - {use: impulse_noise, severity: 3}
          - {use: glass_blur, severity: 3}
          - &blur {use: motion_blur, severity: 3}
          - &frost {use: frost, severity: 3}
          - {use: brightness, severity: 3}
          - {use: elastic_transform, severity: 3}
          - {use: pixelate, severity: 3}
  - {use: compose, name: mixed, shifts: [*drawn, {use: mixed, shifts: *corruptions}]}
  - use: compose
    name: sorted
    shifts:
      - {use: subset, classes: 0.25}
      - &sorted {use: class_shift, tasks: 1000}
      - {use: sequence, images: divided, shifts: &three [*noise, *blur, *frost]}
  - {use: compose, name: tenth, shifts: [&tenth {use: subset, classes: 0.1}, {use: sequence, shifts: *three}]}
  - {use: compose, name: clean_sorted, shifts: [*tenth, *sorted]}
  - {use: compose, name: video, shifts: [{use: video, frames: 8, scenes: 40}, *frost]}
methods:
  - static
  - auto
  - {use: roid, optimizer: nesterov}
  - {use: cmf, optimizer: nesterov}
  - lame
  - neo
  - bn
batch_size: 64
baseline: static
