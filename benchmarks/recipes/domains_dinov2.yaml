# PACS from each domain to the others, for a frozen DINOv2-small with a linear head.
# Six of its pairs are kept for testing: see "Blind streams" in docs/auto.md. Set data.root.
data: {use: domain_folders, name: pacs, size: 84}
holdout: {use: single_domain, domain: &domains {sweep: [art_painting, cartoon, photo, sketch]}}
backbone: {use: features, model: facebook/dinov2-small}
train: {frozen: true, epochs: 20, lr: 3e-3, weight_decay: 0.01}
shifts: {use: domain, folder: *domains}
methods:
  - static
  - {use: auto, whole_target: true}
  - {use: neo, rate: {sweep: [null, 0.1, 0.5]}}
  - {use: stata, memory: 256, anchor_weight: {sweep: [1, 10, 100]}}
  - {use: pea, momentum: {sweep: [0.02, 0.1, 0.5]}}
  - {use: tent, optimizer: adam, lr: &rates {sweep: [1e-4, 1e-3, 5e-3]}}
  - {use: cmf, optimizer: adam, lr: *rates}
tuning: {rule: source, shifts: [{use: gaussian_noise, severity: 5}]}
images: 1200
baseline: static
