# Five streams of PACS's photos, and its other domains, for a zero-shot SigLIP.
# Its corruptions are kept for testing: see "Blind streams" in docs/auto.md. Set data.root.
data: {use: domain_folders, name: pacs, size: 224}
holdout: {use: single_domain, domain: photo}
backbone: {use: zero_shot, model: google/siglip-base-patch16-224}
train: {epochs: 0}
shifts:
  - {use: iid, name: clean}
  - &noise {use: shot_noise, severity: 5}
  - &blur {use: motion_blur, severity: 5}
  - {use: compose, name: third_blur, shifts: [{use: subset, classes: 0.33}, *blur]}
  - {use: compose, name: video_noise, shifts: [{use: video, frames: 5, scenes: 24}, *noise]}
  - {use: domain, name: other_domains}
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
