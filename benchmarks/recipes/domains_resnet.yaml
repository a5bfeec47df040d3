# PACS from each domain to the others, for a fine-tuned ResNet-18.
# Six of its pairs are kept for testing: see "Blind streams" in docs/auto.md. Set data.root.
data: {use: domain_folders, name: pacs, size: 84}
holdout: {use: single_domain, domain: &domains {sweep: [art_painting, cartoon, photo, sketch]}}
backbone: resnet18
train: {epochs: 5, lr: 1e-3, weight_decay: 0.01, augment: [flip, crop]}
shifts: {use: domain, folder: *domains}
methods:
  - static
  - {use: auto, whole_target: true}
  - adabn
  - {use: shot, epochs: 10, lr: &rates {sweep: [3e-4, 1e-3, 3e-3]}}
  - {use: aad, epochs: 10, lr: *rates}
tuning: {rule: source, shifts: [{use: gaussian_noise, severity: 5}]}
images: 1200
baseline: static
