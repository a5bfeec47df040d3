"""TENT, EATA, SAR, ROID and CMF against their authors' code, over ten steps on fogged products.

python benchmarks/parity.py products.zip TENT EATA SAR TEST_TIME_ADAPTATION [float64] [RATE]

The folders are checkouts of DequanWang/tent, mr-eggplant/EATA, mr-eggplant/SAR and
mariodoebler/test-time-adaptation.
"""

import sys
from copy import deepcopy
from importlib import import_module
from math import log
from types import SimpleNamespace

import numpy as np
import torch

from peers import Plain, benchmark_method, products
from zoo_builtin.methods.normalisation.bn import Bn
from zoo_builtin.methods.online.cmf import Cmf
from zoo_builtin.methods.online.eata import Eata
from zoo_builtin.methods.online.roid import Roid
from zoo_builtin.methods.online.sar import Sar
from zoo_builtin.methods.online.tent import Tent

STEPS, BATCH = 10, 16


class Given(SimpleNamespace):
    def __len__(self):
        return len(self.images)


def main(archive, tent, eata, sar, benchmark, precision="float32", lr=2.5e-4):
    lr = float(lr)
    torch.jit.script = lambda function: function  # New versions of torch have none.
    sys.path += [tent, eata, sar]
    tent, eata, sar, sam = map(import_module, ("tent", "eata", "sar", "sam"))
    model, _, fogged = products(archive)
    model, classes = model.to(getattr(torch, precision)), len(model.classes["class"])
    batches = fogged._images.read(np.arange(STEPS * BATCH)).to(model.mean.dtype).split(BATCH)
    torch.set_default_dtype(model.mean.dtype)

    def configured(code):
        plain = code.configure_model(Plain(model, torch.contiguous_format))
        return plain, *code.collect_params(plain)

    def compare(title, ours, theirs, calibration=None):
        ours, unadapted = ours.begin(model, calibration), Bn().begin(model)
        apart = moved = 0
        for step, images in enumerate(batches):
            torch.manual_seed(step)
            expected = theirs(images.contiguous()).detach()
            torch.manual_seed(step)
            apart = max(apart, (ours.predict(Given(images=images))["class"] - expected).abs().max())
        moved = ours.forward(images)["class"] - unadapted.predict(Given(images=images))["class"]
        print(f"{title}: logits within {apart:.1e}; adapting moved them by {moved.abs().max():.2f}")

    plain, trained, _ = configured(tent)
    compare("TENT", Tent(lr=lr), tent.Tent(plain, torch.optim.SGD(trained, lr, 0.9)))

    plain, trained, names = configured(eata)
    fishers = {
        n: [1e-3 * torch.rand_like(p), p.detach().clone()]
        for n, p in zip(names, trained, strict=True)
    }
    theirs = eata.EATA(
        plain, torch.optim.SGD(trained, lr, 0.9), fishers, e_margin=0.4 * log(classes), d_margin=0.3
    )
    fisher = torch.cat([own for own, _ in fishers.values()])
    compare("EATA", Eata(lr=lr, similarity=0.3), theirs, {"fisher": fisher})

    plain, trained, _ = configured(sar)
    optimizer = sam.SAM(trained, torch.optim.SGD, lr=lr, momentum=0.9)
    compare("SAR", Sar(lr=lr), sar.SAR(plain, optimizer, margin_e0=0.4 * log(classes)))

    torch.Tensor.cuda = lambda tensor: tensor  # Their CMF asks for a GPU.
    for name, kind in (("ROID", Roid), ("CMF", Cmf)):
        plain = Plain(deepcopy(model), torch.contiguous_format)
        theirs = benchmark_method(
            benchmark, name.lower(), name, plain, classes, lr=lr, batch_size=BATCH
        )
        theirs.use_prior_correction = False  # It differs on purpose, and changes no weight.
        ours = kind(lr=lr, optimizer="nesterov", prior_correction=False)
        compare(name, ours, lambda x, theirs=theirs: theirs([x]))


if __name__ == "__main__":
    main(*sys.argv[1:])
