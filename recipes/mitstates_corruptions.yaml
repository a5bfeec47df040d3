# The semantic-shift paper's corruption test: ImageNet-C's fifteen on MIT-States. Meant for a GPU.
data: {use: mitstates, size: 224}
holdout: seen_pairs
backbone: resnet18
train: {epochs: 30, lr: 3e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts:
  - iid
  # Each corruption by itself, with every method reset for each.
  - use:
      sweep:
        - gaussian_noise
        - shot_noise
        - impulse_noise
        - defocus_blur
        - glass_blur
        - motion_blur
        - zoom_blur
        - snow
        - frost
        - fog
        - brightness
        - contrast
        - elastic_transform
        - pixelate
        - jpeg_compression
    severity: {sweep: [1, 2, 3, 4, 5]}
  # All fifteen in one stream, with no reset.
  - use: sequence
    name: continual
    shifts:
      - {use: gaussian_noise, severity: 5}
      - {use: shot_noise, severity: 5}
      - {use: impulse_noise, severity: 5}
      - {use: defocus_blur, severity: 5}
      - {use: glass_blur, severity: 5}
      - {use: motion_blur, severity: 5}
      - {use: zoom_blur, severity: 5}
      - {use: snow, severity: 5}
      - {use: frost, severity: 5}
      - {use: fog, severity: 5}
      - {use: brightness, severity: 5}
      - {use: contrast, severity: 5}
      - {use: elastic_transform, severity: 5}
      - {use: pixelate, severity: 5}
      - {use: jpeg_compression, severity: 5}
  - use: compose
    name: fog_by_class
    shifts: [{use: class_shift, tasks: 25, occurrences: 1}, {use: fog, severity: 5}]
methods: [static, bn, tent, ttt, arm_cml, arm_bn, hebb, lstm]
baseline: static
