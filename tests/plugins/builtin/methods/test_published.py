"""Each published method against its formulas, written out plainly."""

from copy import deepcopy
from math import log
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms import RandomAffine
from torchvision.transforms import functional as vision

from zoo import Model, Source, Target, affines, batch_norms, choose_statistics
from zoo_builtin.backbones.cnn5 import Cnn5
from zoo_builtin.backbones.resnet18 import ResNet18
from zoo_builtin.backbones.timm_model import Timm
from zoo_builtin.methods.centring import centre_heads
from zoo_builtin.methods.few_shot.auto_rgn import AutoRgn
from zoo_builtin.methods.few_shot.finetune import Finetune
from zoo_builtin.methods.few_shot.lp_ft import LpFt
from zoo_builtin.methods.normalisation.alpha_bn import AlphaBn
from zoo_builtin.methods.normalisation.bn import Bn
from zoo_builtin.methods.offline.bufr import Bufr
from zoo_builtin.methods.offline.shot import Shot
from zoo_builtin.methods.online import augmentation
from zoo_builtin.methods.online.balanced_memory import Memory
from zoo_builtin.methods.online.cotta import Cotta
from zoo_builtin.methods.online.deyo import Deyo, shuffle_patches
from zoo_builtin.methods.online.eata import Eata, Eta
from zoo_builtin.methods.online.lower_layers import lower_affines
from zoo_builtin.methods.online.rdumb import Rdumb
from zoo_builtin.methods.online.roid import Roid
from zoo_builtin.methods.online.rotta import Rotta
from zoo_builtin.methods.online.sar import Sar
from zoo_builtin.methods.online.settings import for_classes
from zoo_builtin.methods.online.tent import Tent
from zoo_builtin.methods.output.lame import Lame
from zoo_builtin.methods.output.t3a import T3a
from zoo_builtin.nn.losses import entropy

flat = nn.utils.parameters_to_vector


def trainable(model, parameters=affines):
    model = deepcopy(model)
    choose_statistics(model, "batch")
    return model, [parameter.requires_grad_() for parameter in parameters(model)]


def test_alpha_bn_blends_means_and_unbiased_variances_and_keeps_fused_activations(split, seen_by):
    model = Model(Timm(model="test_efficientnet", pretrained=False), 16, split.classes).eval()
    batch, expected = seen_by(model).batch, deepcopy(model)

    def blend(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.running_mean.lerp_(mean, 0.3)
        norm.running_var.lerp_(variance, 0.3)

    for norm in batch_norms(expected):
        norm.register_forward_pre_hook(blend)
    with torch.no_grad():
        found = AlphaBn(alpha=0.3).begin(model).predict(batch)
        torch.testing.assert_close(found, expected(batch.images), atol=1e-4, rtol=1e-4)


def test_eata_steps_on_weighted_reliable_entropy_and_its_penalty(model, seen_by):
    batch, (plain, trained) = seen_by(model).batch, trainable(model)
    fisher = torch.rand(len(flat(trained)))
    method = Eata(lr=0.1, margin=0.9, fisher_weight=3).begin(model, {"fisher": fisher})
    with torch.no_grad():
        for parameter in (*trained, *method.trained):
            parameter += 0.1
    loss = 3 * (fisher * 0.1**2).sum() + (2 * 3 * fisher * 0.1 * flat(trained)).sum()
    for logits in plain(batch.images).values():
        h, limit = entropy(logits), 0.9 * log(logits.shape[1])
        assert 0 < (h < limit).sum() < len(h)
        loss += (h * (limit - h.detach()).exp())[h < limit].mean()
    expected = flat(trained) - 0.1 * flat(torch.autograd.grad(loss, trained))
    method.predict(batch)
    torch.testing.assert_close(flat(method.trained), expected)


def test_eatas_fisher_pass_reads_a_stated_number_of_images(model, seen_by):
    data, method = seen_by(model), Eata(fisher_images=8)
    few, many = (method.calibrate(deepcopy(model), Source(d, None)) for d in (data[:8], data))
    assert torch.equal(few["fisher"], many["fisher"]) and few["fisher"].max() > 0


@pytest.mark.parametrize("method", [Eta(margin=1e-9), Sar(margin=1e-9), Deyo(difference=2)])
def test_no_step_is_taken_when_nothing_is_kept(method, model, stream):
    torch.testing.assert_close(stream(method, model, (20,)), stream(Bn(), model, (20,)))


def test_settings_follow_the_number_of_classes():
    assert [for_classes(k, (0.4, 0.1, 0.05)) for k in (2, 10, 100, 1000, 10**4)] == pytest.approx(
        [0.4, 0.4, 0.1, 0.05, 0.05]
    )


def test_rdumb_starts_afresh_at_its_interval(model, stream):
    options = {"lr": 0.5, "margin": 1, "similarity": 2}
    whole = stream(Rdumb(interval=2, **options), model, (10, 20, 30))
    assert torch.equal(whole[20:], stream(Eta(**options), model, (10,), slice(20, None)))
    assert not torch.allclose(whole[20:], stream(Eta(**options), model, (10, 20, 30))[20:])


def test_sar_takes_its_gradient_uphill_and_resets_on_collapse(model, seen_by):
    batch, (plain, trained) = seen_by(model).batch, trainable(model, lower_affines)

    def slope():
        loss = sum(entropy(z).mean() for z in plain(batch.images).values())
        return flat(torch.autograd.grad(loss, trained))

    here, first = flat(trained).detach(), slope()
    nn.utils.vector_to_parameters(here + 0.05 * first / first.norm(), trained)
    for collapse, expected in ((0, here - 0.1 * slope()), (100, here)):
        method = Sar(lr=0.1, margin=2, collapse=collapse).begin(model)
        method.predict(batch)
        torch.testing.assert_close(flat(method.trained), expected)
    momenta = [own["momentum_buffer"] for own in method.steps.state.values()]
    assert not any(tensor.any() for tensor in (*momenta, *method.running.values()))


def test_sar_leaves_the_top_of_a_resnet_and_of_a_vit_alone(split):
    for backbone, last in (
        (ResNet18(pretrained=False), "layer3.1.bn2.bias"),
        (Timm(model="vit_tiny_patch16_224", pretrained=False), "blocks.8.norm2.bias"),
    ):
        model = Model(backbone, 32, split.classes)
        names = {parameter: name for name, parameter in model.body.named_parameters()}
        assert names[lower_affines(model)[-1]] == last


def test_deyo_shuffles_whole_patches_of_each_image_apart():
    patches = torch.arange(16.0).view(1, 1, 4, 4).expand(2, 3, 4, 4)
    shuffled = shuffle_patches(patches.repeat_interleave(3, 2).repeat_interleave(3, 3))
    corners = shuffled[..., ::3, ::3]
    assert torch.equal(shuffled, corners.repeat_interleave(3, 2).repeat_interleave(3, 3))
    assert corners[0, 0].flatten().sort().values.tolist() == list(range(16))
    assert not torch.equal(corners[0], corners[1])


def test_roid_scales_centred_logits_by_the_smoothed_prior_and_survives_equal_images(model, seen_by):
    batch = seen_by(model).batch
    plain = Bn().begin(model).predict(batch)["class"]
    prior = plain.softmax(1).mean(0)
    smoothing = (1 / 5) / prior.max()
    plain = plain - plain.mean(1, keepdim=True)
    scaled = plain * (prior + smoothing) / (1 + 5 * smoothing)
    expected = (scaled - scaled.mean(1, keepdim=True)) * (plain.std(1) / scaled.std(1))[:, None]
    method = Roid().begin(model)
    torch.testing.assert_close(method.predict(batch)["class"], expected)
    method.predict(batch[np.zeros(8, int)])
    assert flat(method.trained).isfinite().all()


@pytest.mark.parametrize(("padding", "mode"), [("border", "edge"), ("reflection", "reflect")])
def test_the_warp_is_torchvisions_pad_affine_and_crop(padding, mode):
    images = torch.rand(2, 3, 20, 20)
    torch.manual_seed(1)
    turn = RandomAffine(
        15, (1 / 16, 1 / 16), (0.9, 1.1), interpolation=vision.InterpolationMode.BILINEAR
    )
    expected = vision.center_crop(turn(vision.pad(images, 10, padding_mode=mode)), 20)
    torch.manual_seed(1)
    torch.testing.assert_close(augmentation._warp(images, padding, 0), expected, atol=1e-4, rtol=0)


def test_cottas_teacher_predicts_and_follows_slowly(model, seen_by):
    batch, method = (
        seen_by(model).batch,
        Cotta(confidence=0, restoration=0, symmetric_loss=True).begin(model),
    )
    torch.testing.assert_close(method.predict(batch), Bn().begin(model).predict(batch))
    before, student = flat(model.parameters()), flat(method.trained)
    torch.testing.assert_close(flat(method.teacher.parameters()), before.lerp(student, 0.001))
    restored = Cotta(confidence=1, restoration=1, augmentations=2).begin(model)
    assert not torch.allclose(
        restored.predict(batch)["class"], Bn().begin(model).predict(batch)["class"]
    )
    assert torch.equal(flat(restored.trained), before)


def test_rottas_memory_balances_classes_and_keeps_the_certain():
    memory = Memory(capacity=4, classes=2, device=torch.device("cpu"))
    labels, doubts = [0, 0, 0, 0, 1, 1], [0.6, 0.1, 0.2, 0.69, 0.3, 0.3]
    memory.offer(torch.arange(6.0), torch.tensor(labels), torch.tensor(doubts))
    assert memory.contents()[0].tolist() == [1, 2, 4, 5]


def test_rottas_statistics_move_a_twentieth_at_each_step(model, seen_by):
    method = Rotta(capacity=40).begin(model)
    torch.testing.assert_close(method.predict(seen_by(model).batch), seen_by(model).batch.logits)
    images = torch.stack([item[0] for item in method.memory.items(0)])
    mean = model.body[0][0]((images - model.mean) / model.std).mean((0, 2, 3))
    torch.testing.assert_close(batch_norms(method.export())[0].running_mean, 0.05 * mean)


@pytest.mark.parametrize("affinity", ["rbf", "linear", "knn"])
def test_lame_brings_an_unsure_image_round_to_its_neighbours(affinity):
    class Given(SimpleNamespace):
        def __len__(self):
            return 12

    logits = torch.tensor([[2.0, 0]] * 5 + [[0, 0.1]] + [[0, 2.0]] * 6)
    batch = Given(features=torch.eye(2).repeat_interleave(6, 0), logits={"class": logits})
    assert Lame(affinity=affinity).predict(batch)["class"].argmax(1).tolist() == [0] * 6 + [1] * 6


def test_t3a_classifies_by_each_classs_most_certain_features(model, seen_by):
    batch, head = seen_by(model).batch, model.heads["class"]
    supports = torch.cat([head.weight - head.weight.mean(0), batch.features])
    labels, doubts = head(supports).argmax(1), entropy(head(supports))
    prototypes = [
        nn.functional.normalize(supports[labels == k][doubts[labels == k].argsort()[:2]]).sum(0)
        for k in range(5)
    ]
    expected = batch.features @ nn.functional.normalize(torch.stack(prototypes)).T
    torch.testing.assert_close(T3a(supports=2).begin(model).predict(batch)["class"], expected)


def test_lone_images_wait_for_a_batch(model, stream):
    alone = stream(Tent(lr=0.5, buffer=20), model, tuple(range(1, 21)))
    torch.testing.assert_close(alone[20:], stream(Tent(lr=0.5), model, (20,))[20:])


def test_shot_sharpens_predictions_and_leaves_the_heads_alone(model, seen_by):
    batch, method = seen_by(model).batch, Shot(epochs=10, lr=0.01).begin(model)
    method.fit(Target(stream=batch))
    assert entropy(method.predict(batch)["class"]).mean() < entropy(batch.logits["class"]).mean()
    assert torch.equal(flat(method.model.heads.parameters()), flat(model.heads.parameters()))


def test_bufr_restores_the_features_histograms(split, seen_by):
    torch.manual_seed(0)
    model = Model(Cnn5(), 16, split.classes).eval().requires_grad_(False)
    data, options = seen_by(model), Bufr(epochs=5, lr=1e-4)
    calibration = options.calibrate(deepcopy(model), Source(data, data))
    model.body[0][0].weight.mul_(1.3)
    untouched, method = (options.begin(model, calibration) for _ in range(2))
    method.fit(Target(stream=data.batch))
    before, after = (
        m._loss("features", m.model.features(data.batch.images)) for m in (untouched, method)
    )
    assert after < before
    assert torch.equal(flat(method.model.heads.parameters()), flat(model.heads.parameters()))


def test_auto_rgn_scales_rates_by_relative_gradients_and_spares_norms(model, seen_by):
    centre_heads(model)  # The method begins so, which is no step.
    method = AutoRgn(epochs=1, lr=1e-2).begin(model)
    method.fit(Target(support=seen_by(model)))
    pairs = zip(model.named_parameters(), method.model.parameters(), strict=True)
    moved = {name: (new - old).abs().max().item() for (name, old), new in pairs}
    assert max(moved.values()) == pytest.approx(1e-2, rel=1e-2)  # Adam's first step is its rate.
    assert 0 < moved["heads.class.weight"] < 9e-3 and moved["body.conv1.1.weight"] == 0


def test_lp_ft_goes_on_from_the_probe(model, seen_by):
    target, fitted = Target(support=seen_by(model)), []
    for options in (
        Finetune(layers=("fc2",), epochs=5),
        LpFt(epochs=5, finetune_lr=1e-9),
        LpFt(epochs=5),
    ):
        (method := options.begin(model)).fit(target)
        fitted.append(method.export())
    torch.testing.assert_close(fitted[0].heads.state_dict(), fitted[1].heads.state_dict())
    assert not torch.equal(fitted[2].body[0][0].weight, model.body[0][0].weight)
