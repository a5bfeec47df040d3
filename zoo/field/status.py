"""What an `Adapter` says of a stream. A field is None where it is not known."""

from dataclasses import dataclass, field

from PIL import Image

from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.intervals import Interval

NOT_YET = "Too few distinct images have come."


@dataclass(frozen=True, kw_only=True)
class Status:
    """The stream as it is now. Its figures are of the current period, which began at `since`."""

    stream: str = ""
    """Its name."""
    images: int = 0
    """How many have come."""
    shifted: bool | None = None
    """Whether the images look different from the reference's. It takes a reference to know."""
    changes: tuple[str, ...] = ()
    """How they differ, in plain words such as "darker"."""
    since: int | None = None
    """How many images came before the latest shift, or before the return from it."""
    since_time: float | None = field(default=None, compare=False)
    """When that was, in seconds since the epoch."""
    drift: float | None = None
    """From 0 to 1: how far the latest images lie from the reference's."""
    accuracy: float | None = None
    """Of the head `class`: `measured` once that is narrower than `estimated`, or refutes it."""
    low: float | None = None
    high: float | None = None
    """The ends of its 90% interval."""
    basis: str | None = None
    """Which of the two it is: `labels` or `estimate`."""
    estimated: Interval | None = None
    """The accuracy of the latest answers, without labels."""
    cannot_tell: str | None = NOT_YET
    """Why there is no estimate."""
    measured: Interval | None = None
    """The accuracy of the labelled answers."""
    labels: int = 0
    """How many those are."""
    labels_skewed: bool = False
    """Whether they are plainly no random sample of the answers. They then measure nothing."""
    gain: Gain | None = None
    """The method's accuracy less the saved model's, by the labels."""
    reverted: bool = False
    """Whether labels showed that adapting did harm, so that the saved model answers."""
    unfamiliar: float | None = None
    """The share of the latest images that resemble no class."""
    unfamiliar_images: tuple[Image.Image, ...] = field(default=(), repr=False, compare=False)
    """The last few of them, as the model saw them."""
    action: str = "nothing"
    """What the method is doing about it."""


@dataclass(frozen=True, kw_only=True)
class Moment:
    """The fields of `Status` that are drawn over time. They are a stored format."""

    time: float
    """In seconds since the epoch."""
    images: int
    shifted: bool | None
    drift: float | None
    unfamiliar: float | None
    estimated: Interval | None
    measured: Interval | None
    reverted: bool


@dataclass(frozen=True, kw_only=True)
class Period:
    """The images from one change of appearance to the next. Its fields are a stored format."""

    since: int
    """How many images came before it."""
    time: float
    """When it began, in seconds since the epoch."""
    shifted: bool | None
    changes: tuple[str, ...] = ()
    method_answers: int = 0
    changed_answers: int = 0
    """How many answers the method gave, and how many of those were not the saved model's."""
    labels: int = 0
    labels_skewed: bool = False
    measured: Interval | None = None
    gain: Gain | None = None
    reverted_at: float | None = None
    """When the stream returned to the saved model. `measured` is then that model's accuracy."""


@dataclass(frozen=True)
class StreamRecord:
    """A stream's status with its past, the oldest first."""

    status: Status
    history: tuple[Moment, ...]
    periods: tuple[Period, ...]
