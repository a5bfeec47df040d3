"""Memory by recurrence: a residual two-layer LSTM between the backbone and the heads."""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from zoo import Labelled, Model, Training
from zoo_semantic_shift.methods.base import Recurrent, Tuning, sample_features
from zoo_semantic_shift.methods.residual_lstm import PlainLstm, ResidualLstm
from zoo_semantic_shift.methods.tracker import BAYES_GAIN, lengthen_memory, wire_tracker

FIRST_GAIN = 1.5 * BAYES_GAIN
"""Of the tracker, as tuning begins. Trained heads are overconfident, so it is above Bayes' gain."""
GAIN_RATE = 100
"""Under a shift the tracker's gains learn at this multiple of the rate."""
LSTM_RATE = 20
"""An LSTM that starts at random learns at this."""
WEIGHT_RATE = 0.1
"""And the source's layers at this. Any faster, the optimiser itself would follow the current
task, and the state would have nothing to learn."""
DROPOUT = 0.5
"""Of the residual path, under a shift. The heads make almost no mistakes on their training
images, so without it the context would seem worthless."""
STREAMS = 16
"""An LSTM that starts at random reads this many batches side by side at each step."""


def _start(model: Model, train: Labelled, *, tracker: bool) -> None:
    """Centre the LSTM's input, and wire its tracker or else lengthen its memory."""
    assert isinstance(model.neck, ResidualLstm)
    features, labels = sample_features(train)
    model.neck.centre.copy_(features.mean(0))
    if tracker:
        wire_tracker(model.neck.lstm, model.neck.write, model, features, labels)
    else:
        lengthen_memory(model.neck.lstm)


class AidedTuning(Tuning):
    """Trains part of the new layer quickly and the source's layers slowly, with dropout."""

    def extend(self, model: Model) -> None:
        model.neck.dropout = nn.Dropout(DROPOUT)

    def _groups(self, model: Model, fast: Iterable[Tensor], rate: float) -> list[dict[str, Any]]:
        slow = [
            p for part in (model.body, model.heads) for p in part.parameters() if p.requires_grad
        ]
        return [
            {"params": slow, "lr": WEIGHT_RATE * self.lr},
            {"params": list(fast), "lr": rate * self.lr},
        ]


class TrackerTuning(AidedTuning):
    """Trains how far to trust the tracker, whose wiring is too fine for the optimiser's steps."""

    def initialise(self, model: Model, train: Labelled) -> None:
        # The phase in random order has changed the heads, and worn the first wiring down.
        _start(model, train, tracker=True)
        nn.init.zeros_(model.neck.get_parameter("gain"))
        # From zero, a small training set would have too few steps to raise these far enough.
        nn.init.constant_(model.neck.get_parameter("head_gain"), FIRST_GAIN)

    def parameter_groups(self, model: Model) -> list[dict[str, Any]]:
        model.neck.requires_grad_(False)
        gains = [p.requires_grad_() for p in model.neck.parameters(recurse=False)]
        return self._groups(model, gains, GAIN_RATE)


class RandomLstmTuning(AidedTuning):
    """Trains the whole LSTM on frozen features, with many tasks in each step."""

    def initialise(self, model: Model, train: Labelled) -> None:
        nn.init.ones_(model.neck.get_parameter("gain"))

    def parameter_groups(self, model: Model) -> list[dict[str, Any]]:
        return self._groups(model, model.neck.parameters(), LSTM_RATE)

    def loss(self, model: Model, x: Tensor, labels: dict[str, Tensor]) -> Tensor:
        # Column k is the batch's k-th stretch. A short batch starts over to fill the columns.
        length = -(-len(x) // STREAMS)
        places = torch.arange(STREAMS * length, device=x.device).view(STREAMS, -1).T % len(x)
        logits = model.classify(x[places])
        losses = [
            nn.functional.cross_entropy(logits[head].flatten(0, 1), column[places].flatten())
            for head, column in labels.items()
        ]
        return torch.stack(losses).sum()


class LstmTraining(Training):
    """Adds the LSTM."""

    title = "lstm"

    init: str

    def extend(self, model: Model) -> None:
        outputs = [len(names) for names in model.classes.values()]
        is_plain = self.init == "paper"
        model.neck = PlainLstm(model.width) if is_plain else ResidualLstm(model.width, outputs)

    def initialise(self, model: Model, train: Labelled) -> None:
        if self.init != "paper":
            _start(model, train, tracker=self.init == "tracker")


class Lstm(Recurrent):
    """A recurrent layer that adjusts each image's features by the images before it."""

    lr: PositiveFloat = 1e-4
    """The peak learning rate of both phases."""
    init: Literal["tracker", "random", "paper"] = "tracker"
    """Start one unit for each label as a running estimate of its frequency, or all at random.
    `paper` is the published form: a random start, and none of zoo's aids to training."""

    def phase(self, source: Training, **settings: Any) -> Training:
        return source.then(LstmTraining, frozen=self.frozen, init=self.init, **settings)

    def tuning(self, own: Training, **settings: Any) -> Training:
        if self.init == "random":
            size = STREAMS * own.batch_size
            return own.then(RandomLstmTuning, frozen=True, batch_size=size, **settings)
        return own.then(TrackerTuning if self.init == "tracker" else Tuning, **settings)
