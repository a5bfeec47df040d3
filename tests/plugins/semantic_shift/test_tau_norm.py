from copy import deepcopy

import torch
from torch import nn

from zoo import Source
from zoo_semantic_shift.methods.tau_norm import TauNorm


def test_tau_norm_scales_rows_and_drops_the_bias(model, stream, seen_by):
    model.heads["class"].bias.normal_()
    data, method = seen_by(model), TauNorm(tau=0.5)
    calibration = method.calibrate(deepcopy(model), Source(data, data))
    weight = model.heads["class"].weight - model.heads["class"].weight.mean(0)
    expected = data.batch.features @ (weight / weight.norm(dim=1, keepdim=True).sqrt()).T
    torch.testing.assert_close(stream(method, model, calibration=calibration), expected)


def test_tau_is_chosen_on_validation_data(model, seen_by):
    head, data = model.heads["class"], seen_by(model)
    features = data.batch.features
    rows = nn.functional.normalize(torch.linalg.pinv(features) @ torch.randn(40, 5), dim=0).T
    rows[0] *= 1000  # Only tau = 1 undoes this. The next row balances it, so that the mean is 0.
    rows[1] = 0
    rows[1] = -rows.sum(0)
    head.weight.copy_(rows)
    data.labels["class"] = (features @ nn.functional.normalize(rows).T).argmax(1)
    assert TauNorm().calibrate(deepcopy(model), Source(None, data))["class"] == 1
