# PACS in both protocols, with TENT tuned on the source domains. Meant for a GPU. Set data.root.
data: {use: domain_folders, name: pacs, size: 112}
# leave_domain_out trains on three domains and tests on `domain`. single_domain does the reverse.
holdout:
  use: {sweep: [leave_domain_out, single_domain]}
  domain: &domains {sweep: [art_painting, cartoon, photo, sketch]}
backbone: resnet18
train: {epochs: 15, lr: 1e-3, weight_decay: 0.01, augment: [flip, crop]}
# Each model meets only the domains that it was not trained on.
shifts: {use: domain, folder: *domains}
methods:
  - static
  - bn
  - {use: tent, optimizer: adam, lr: {sweep: [1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}}
  - t3a
  - lame
  - auto
# Each model selects TENT's rate on its own validation images, and sees no target domain.
tuning:
  rule: source
  shifts:
    - {use: gaussian_noise, severity: 3}
    - {use: defocus_blur, severity: 3}
    - {use: contrast, severity: 3}
    - {use: pixelate, severity: 3}
seeds: [0, 1, 2]
baseline: static
