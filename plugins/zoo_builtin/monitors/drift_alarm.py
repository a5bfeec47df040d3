"""A sequential alarm for changes of appearance, and for the return.

It reads pixels alone, so it costs no pass through the model and adapting cannot hide a shift.

1. Each image gets 44 statistics of brightness, colour, detail, exposure, sharpness and compression.
   The reference holds source images, each clean and with sensor noise of 1% and 3%. A group is one
   class at one level of noise, and the statistics are whitened within groups.
2. Each of two moving means of the earlier images gives a direction: from the nearest mixture of the
   groups to that mean. So another mix of the known classes raises no alarm.
3. Along each direction the new image is ranked among the reference, as if it were of the group that
   lies furthest that way. That p-value becomes a standard normal quantile z.
4. For each stake s a bet grows by e = exp(s z - s^2 / 2), whose mean is at most 1 on the source.
   Each of the four bets keeps the CUSUM W = max(W + ln e, 0), and the alarm goes up when one
   reaches ln 4A. The mean of the Shiryaev-Roberts statistics R = (R + 1) e is then at least A, so
   the mean run to a false alarm is at least A = `mean_run`, if the reference is typical of the
   source.
5. While the alarm is up, a like sum bets that the mean of z is back at 0, and lowers the alarm at
   the same threshold.
"""

from math import log
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy.special import ndtri
from torch import Tensor

from zoo import Batch, Logits, Model, Monitor, Report, Source
from zoo_builtin.stats.frames import Frames, frame_limit
from zoo_builtin.stats.image_statistics import clipped
from zoo_builtin.stats.looks import changes_in_words
from zoo_builtin.stats.pixel_reference import (
    CHUNK,
    LEAST_P_VALUE,
    LOOKS,
    PixelReference,
    pixel_statistics,
)

REFERENCE_IMAGES = 1500
RATES = np.array([0.25, 0.06])
"""Of two moving means of the points. The bets are on the directions in which these lie."""
STAKES = np.array([1.0, 2.0])
"""Each is a bet that z has this mean."""
LARGEST_Z = float(-ndtri(LEAST_P_VALUE))
DRIFT_RATE = 1 / 16
REPEAT_DISTANCE = 0.45
"""An image repeats a scene if it lies within this share of the source's spacing of a recent one."""
RECENT_IMAGES = 4
OUTLANDISH = 1.5
"""An image this many times as far out as any of the source's always counts, as black frames do."""
DESCRIBED_SCENES = 32
"""The change is put into words from this many scenes, and again after as many."""
ARRAYS = ("means", "bets", "bet_starts", "recent", "looks", "places")
NUMBERS = ("images", "scenes", "is_shifted", "since", "mean_z", "back", "back_start", "changes")


class DriftAlarm(Monitor):
    """Raise an alarm when the images begin to look different, and lower it when they return."""

    calibration_options = ()

    mean_run: Annotated[float, Field(ge=10)] = 100_000
    """The mean number of unshifted scenes to a false alarm is at least this."""

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        sample = source.train[:REFERENCE_IMAGES]
        return PixelReference.of(sample).stored() | {"frame_limit": frame_limit(sample)}

    def start(self) -> None:
        self.reference = PixelReference.restore(self.calibration)
        self.frames = Frames(self.calibration["frame_limit"].item())
        self.images = self.scenes = 0
        self.new_scenes: list[int] = []
        """The positions in the last batch of the images that were evidence."""
        self.is_shifted, self.since = False, 0
        """The state, and how many images came before it began."""
        self.means = np.zeros((len(RATES), len(self.reference.centre)))
        self.bets = np.zeros((len(RATES), len(STAKES)))
        """Each bet's CUSUM: the logarithm of its best growth over any run of the latest scenes."""
        self.bet_starts = np.zeros_like(self.bets, int)
        self.back, self.back_start = 0.0, 0
        """Likewise, for the bet that the source is back."""
        self.mean_z = 0.0
        self.recent = self.means[:0]
        self.looks, self.places = np.zeros((0, LOOKS.stop)), np.zeros(0, int)
        """Of the latest scenes, and how many images came before each."""
        self.changes: list[str] = []

    @property
    def drift(self) -> float:
        """From 0 to 1: how far the latest scenes lie from the source's."""
        return max(self.mean_z, 0) / LARGEST_Z

    def observe(self, batch: Batch, logits: Logits) -> None:
        self.new_scenes, before = [], self.images
        for part in [batch] if len(batch) <= CHUNK else batch.split(CHUNK):
            statistics = pixel_statistics(part.images)
            firsts = set(self.frames.new_scenes(part.images).tolist())
            for place, whitened in enumerate(self.reference.whitened(statistics)):
                if self._is_evidence(whitened, begins_scene=place in firsts):
                    self.new_scenes.append(self.images - before)
                    self._take_in(clipped(whitened[None])[0], statistics[place, LOOKS])
                self.images += 1

    def _is_evidence(self, whitened: np.ndarray, *, begins_scene: bool) -> bool:
        """The guarantee needs exchangeable images, so near-duplicates count once."""
        nearest = np.linalg.norm(self.recent - whitened, axis=1).min(initial=np.inf)
        self.recent = np.vstack([self.recent, whitened])[-RECENT_IMAGES:]
        if np.linalg.norm(whitened) > OUTLANDISH * self.reference.farthest:
            return True
        return begins_scene and bool(nearest > REPEAT_DISTANCE * self.reference.spacing)

    def _take_in(self, point: np.ndarray, looks: np.ndarray) -> None:
        # The directions come from earlier scenes alone, so z is at most standard normal if the
        # scene is the source's.
        directions = np.stack([self.reference.direction_to(mean) for mean in self.means])
        z = self.reference.z_scores(point, directions)
        self.means += RATES[:, None] * (point - self.means)
        self.looks = np.vstack([self.looks, looks])[-DESCRIBED_SCENES:]
        self.places = np.append(self.places, self.images)[-DESCRIBED_SCENES:]
        self.scenes += 1
        if self.is_shifted:
            self._bet_on_return(z.mean().item())
        else:
            self._bet_on_shift(z)
        self.mean_z += DRIFT_RATE * (z.mean().item() - self.mean_z)
        if self.is_shifted and self.scenes % DESCRIBED_SCENES == 0:
            self._describe()

    @property
    def _threshold(self) -> float:
        """A CUSUM that reaches it takes the bets' mean Shiryaev-Roberts statistic to `mean_run`."""
        return log(self.mean_run * self.bets.size)

    def _bet_on_shift(self, z: np.ndarray) -> None:
        self.bet_starts[self.bets == 0] = self.images
        self.bets = np.maximum(self.bets + z[:, None] * STAKES - STAKES**2 / 2, 0)
        if self.bets.max() >= self._threshold:
            self.is_shifted, self.since = True, int(self.bet_starts.flat[self.bets.argmax()])
            self.back, self.scenes = 0.0, 0

    def _bet_on_return(self, z: float) -> None:
        """By the likelihood ratio of a z with mean 0 to one with the mean that it has had."""
        usual = max(self.mean_z, STAKES[0].item())
        self.back_start = self.back_start if self.back else self.images
        self.back = max(self.back + usual * (usual / 2 - max(z, -1)), 0)
        if self.back >= self._threshold:
            self.is_shifted, self.since, self.changes = False, self.back_start, []
            self.bets[:] = 0

    def _describe(self) -> None:
        shifted = torch.tensor(self.looks[self.places >= self.since])
        found = changes_in_words(torch.tensor(self.reference.looks), shifted)
        self.changes = self.changes if set(found) == set(self.changes) else found

    def report(self) -> Report:
        if not self.is_shifted:
            since = f" since image {self.since:,}" if self.since else ""
            explanation = f"The images have looked like the source's{since}."
        else:
            how = ", ".join(self.changes) or "different"
            explanation = f"Since image {self.since:,} the images have looked {how}."
        return Report(
            explanation=explanation,
            level="low" if self.is_shifted else "none",
            changes=list(self.changes),
        )

    def state_dict(self) -> dict[str, Any]:
        """What the stream has changed. Its keys are a stored format."""
        return {
            "frames": [self.frames.last, self.frames.links],
            **{name: torch.tensor(getattr(self, name)) for name in ARRAYS},
            **{name: getattr(self, name) for name in NUMBERS},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.frames.last, self.frames.links = state["frames"][0].cpu(), state["frames"][1]
        vars(self).update({name: state[name].cpu().numpy() for name in ARRAYS})
        vars(self).update({name: state[name] for name in NUMBERS})
