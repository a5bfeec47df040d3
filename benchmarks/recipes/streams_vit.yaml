# Five streams of Imagenette, for a ViT from the hub, which met most of these photos in training.
# Its corruptions are kept for testing: see "Blind streams" in docs/auto.md. Set data.root.
data: {use: folder, name: imagenette, root: imagenette.zip, size: 112}
holdout: seen_pairs
backbone: {use: trained, model: google/vit-base-patch16-224}
train: {epochs: 0}
shifts:
  - {use: iid, name: clean}
  - &noise {use: shot_noise, severity: 5}
  - &blur {use: motion_blur, severity: 5}
  - {use: compose, name: third_blur, shifts: [{use: subset, classes: 0.33}, *blur]}
  - {use: compose, name: video_noise, shifts: [{use: video, frames: 5, scenes: 24}, *noise]}
methods:
  - static
  - auto
  - {use: neo, rate: {sweep: [null, 0.1, 0.5]}}
  - {use: stata, memory: 256, anchor_weight: {sweep: [1, 10, 100]}}
  - {use: pea, momentum: {sweep: [0.02, 0.1, 0.5]}}
tuning: {rule: source, shifts: [{use: gaussian_noise, severity: 5}]}
images: 256
repeats: 3
baseline: static
