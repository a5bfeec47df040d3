"""Train the body on the labels, beside the pseudo-labels of the target's clusters."""

from math import ceil

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.special import entr

from zoo import Model, Task, batch_norms, choose_statistics
from zoo_builtin.methods.few_shot.refit.fine_tuning import jittered
from zoo_builtin.stats.clusters import embed, relabel, standardised

BATCH = 50
LABELLED_BATCH = 8
"""Each step adds this many labelled images to its batch."""
STEPS_A_ROUND = 10
"""The pseudo-labels are renewed after this many steps."""
INFORMATION_WEIGHT = 0.5
MOST_TRUST = 0.5
STATISTICS_IMAGES = 128


def pseudo_labels(features: Tensor, logits: Tensor, labels: Tensor, trust: float) -> Tensor:
    """Soft labels from the clusters. The model's own get the share `trust`, as it learns."""
    scaled = standardised(logits)
    points = embed(features, scaled, logit_weight=0.2)
    soft = relabel(points, 0.25 * scaled.log_softmax(1), labels.cpu()).to(features)
    return soft.lerp(logits.softmax(1), trust * (labels < 0)[:, None].to(soft))


def self_train(model: Model, images: Tensor, labels: Tensor, steps: int, lr: float) -> None:
    """Fit the body in place to uint8 images in random order. A label is -1 where there is none.

    The loss is CE(labelled) / 2 + confidence * CE(pseudo-labels) + INFORMATION_WEIGHT *
    (mean H(p) + KL(mean p || the pseudo-labels' mix)).
    """
    choose_statistics(model, "batch")
    parts = torch.arange(len(images)).tensor_split(ceil(len(images) / STATISTICS_IMAGES))
    with torch.no_grad():
        features = torch.cat([model.features(images[part] / 255) for part in parts])
    optimizer = torch.optim.Adam(model.body.requires_grad_().parameters(), lr)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, max(steps, 1))
    known, size = (labels.cpu() >= 0).nonzero()[:, 0], min(BATCH, len(images))
    order = torch.cat(
        [torch.randperm(len(images)) for _ in range(ceil(steps * size / len(images)))]
    )
    with Task("Training on the labels and the clusters", steps) as task:
        for step, batch in enumerate(order.split(size)[:steps]):
            if step % STEPS_A_ROUND == 0:
                own = model.classify(features)["class"]
                soft = pseudo_labels(features, own, labels, MOST_TRUST * step / steps)
            taught = known[torch.randint(len(known), (LABELLED_BATCH,))]
            fresh = model.features(jittered(images[torch.cat([batch, taught])] / 255))
            logits, features[batch] = model.classify(fresh)["class"], fresh[:size].detach()
            confidence, guesses = soft[batch].max(1)
            loss = cross_entropy(logits[size:], labels[taught], reduction="sum")
            loss /= 2 * LABELLED_BATCH
            loss += (confidence * cross_entropy(logits[:size], guesses, reduction="none")).mean()
            p = logits[:size].softmax(1) + 1e-8
            divergence = (p.mean(0) * (p.mean(0) / (soft.mean(0) + 1e-8)).log()).sum()
            (loss + INFORMATION_WEIGHT * (entr(p).sum(1).mean() + divergence)).backward()
            optimizer.step()
            optimizer.zero_grad()
            decay.step()
            task.advance()
    model.requires_grad_(False)
    _store_statistics(model, [images[part] for part in parts[:4]])


@torch.no_grad()
def _store_statistics(model: Model, batches: list[Tensor]) -> None:
    """Make the running statistics the mean of these batches', and normalise by them."""
    for place, batch in enumerate(batches):
        choose_statistics(model, "batch_and_store")
        for norm in batch_norms(model):
            norm.momentum = 1 / (place + 1)
        model(batch / 255)
    choose_statistics(model, "stored")
