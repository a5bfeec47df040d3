"""NEO, PEA, CMF, StatA and AaD against their formulas, written out plainly."""

import pytest
import timm
import torch
from torch import nn
from torch.nn.functional import normalize

import zoo
from zoo import Source, Target
from zoo_builtin.methods.normalisation import pea
from zoo_builtin.methods.offline import aad
from zoo_builtin.methods.online.cmf import Cmf
from zoo_builtin.methods.output.neo import Neo
from zoo_builtin.methods.output.stata import StatA
from zoo_builtin.nn.heads import classifier, penultimate

flat = nn.utils.parameters_to_vector


@pytest.mark.parametrize("rate", [None, 0.1])
@pytest.mark.parametrize("has_source", [False, True])
def test_neo_centres_on_the_mean_so_far(model, seen_by, rate, has_source):
    data, head = seen_by(model), model.heads["class"]
    x = penultimate(head, data.batch.features)
    calibration = Neo().calibrate(model, Source(data[30:], data)) if has_source else {}
    method = Neo(rate=rate).begin(model, calibration)
    method.predict(data.batch[:5])
    mean = x[:20].mean(0) if rate is None else 0.9 * x[:5].mean(0) + 0.1 * x[5:20].mean(0)
    expected = classifier(head)(x[5:20] - mean + (x[30:].mean(0) if has_source else 0))
    torch.testing.assert_close(method.predict(data.batch[5:20])["class"], expected)
    torch.testing.assert_close(method.export()(data.batch[5:20].images)["class"], expected)


def test_cmf_filters_the_weights(model):
    method = Cmf().begin(model)
    initial = flat(method.initial).double()
    hidden, variance, q = initial, 0, 0.005 * len(initial) / 38_400
    for _ in range(5):
        with torch.no_grad():
            for parameter in method.trained:
                parameter += torch.randn_like(parameter)
        live = flat(method.trained).detach().double()
        method.pull_back()
        hidden, variance = 0.99 * hidden + 0.01 * initial, 0.99**2 * variance + q
        beta = max(0.89, (1 - q) / (variance + 1 - q))
        beta = beta if beta < 0.9999 else 1
        hidden, variance = beta * hidden + (1 - beta) * live, beta * variance
        torch.testing.assert_close(flat(method.trained), (0.99 * live + 0.01 * hidden).float())
    assert (hidden - initial).abs().max() > 1e-4


@pytest.mark.parametrize("kind", ["tokens", "maps"])
def test_pea_gives_a_block_the_sources_mean_and_covariance(kind, seen_by):
    torch.manual_seed(0)
    network = timm.models.VisionTransformer(
        16, 4, embed_dim=12, depth=3, num_heads=2, num_classes=5
    )
    if kind == "maps":
        blocks = [nn.Sequential(nn.Conv2d(n, 6, 3), nn.Tanh()) for n in (3, 6, 6)]
        network = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(600, 5))
    model = zoo.load(network, classes="abcde", size=16, mean=[0.5] * 3, std=[0.2] * 3)
    data = seen_by(model)
    method = pea.Pea().begin(model, pea.Pea().calibrate(model, Source(data, data)))
    torch.testing.assert_close(
        method.predict(data.batch)["class"], data.batch.logits["class"], atol=1e-3, rtol=0
    )
    method.start()
    stage, clean = next(iter(pea._blocks(model, data.batch.images).items()))
    aligned = method._aligned(stage, 2 * clean.flip(0) + 1)
    torch.testing.assert_close(aligned, clean.flip(0), atol=0.02, rtol=0)
    method._watch(0.1)
    assert method.means
    method._watch(1.2)
    assert not method.means


def test_stata_follows_its_updates(model):
    torch.manual_seed(0)
    anchors = normalize(torch.randn(4, 8))
    x = normalize(anchors[torch.arange(20) % 2] + 0.3 * torch.randn(20, 8))
    prior = (3 * x @ anchors.T).softmax(1)
    graph = torch.zeros(20, 20)
    for i in range(20):
        nearest = (x @ x[i]).argsort(descending=True)[1:4]
        graph[i, nearest] = x[nearest] @ x[i]
    z, means = prior, anchors
    shared = (z[..., None] * (x[:, None] - anchors).square()).sum((0, 1)) / 20
    variances = shared.expand(4, 8)
    for _ in range(10):
        density = torch.distributions.Normal(means, variances.sqrt()).log_prob(x[:, None]).sum(2)
        for _ in range(5):
            z = normalize(prior * (density / 50 + (graph + graph.T) @ z / 6).exp(), p=1)
        n = z.argmax(1).bincount(minlength=4)[:, None]
        beta = n / (n + 1)
        means = normalize(beta * normalize(z.T @ x) + (1 - beta) * anchors)
        own = (z[..., None] * (x[:, None] - means).square()).sum(0) / z.sum(0)[:, None]
        variances = beta * own + (1 - beta) * (shared + (anchors - means).square())
    found = StatA()._assign(x, prior.log(), anchors).exp()
    torch.testing.assert_close(found, z, atol=1e-4, rtol=0)
    assert found[:, 2:].sum() < prior[:, 2:].sum()


def test_stata_with_a_memory_sees_earlier_images(model, stream):
    whole = stream(StatA(), model, cuts=())
    torch.testing.assert_close(stream(StatA(memory=64), model, cuts=(30,))[30:], whole[30:])


def test_aad_attracts_to_neighbours_and_disperses_from_the_batch(model, seen_by):
    torch.manual_seed(0)
    p, near = torch.randn(6, 4).softmax(1), torch.randn(6, 5, 4).softmax(2)
    losses = [
        0.3 * sum(p[i] @ p[m] for m in range(6) if m != i) - sum(p[i] @ own for own in near[i])
        for i in range(6)
    ]
    torch.testing.assert_close(aad._loss(p, near, 0.3), torch.stack(losses).mean())
    batch, method = seen_by(model).batch, aad.Aad(epochs=2, batch_size=16).begin(model)
    method.fit(Target(stream=batch))
    for part in ("body", "heads"):
        before, after = (flat(getattr(m, part).parameters()) for m in (model, method.export()))
        assert not before.equal(after)
