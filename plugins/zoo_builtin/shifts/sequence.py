"""Several shifts in turn."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from zoo import Shift, Split, ZooError
from zoo_builtin.shifts.compose import Compose, apply_shift
from zoo_builtin.shifts.stream import Stream


class Sequence(Compose):
    """One shift after another in a single stream, with no reset in between."""

    shifts: Annotated[tuple[Shift, ...], Field(min_length=1)]
    """In the order in which they arrive."""
    images: Literal["all", "divided"] = "all"
    """Each shift gets all the images, or the next equal share of them."""
    passes: Annotated[int, Field(ge=1, le=1000)] = 1
    """The whole sequence comes this many times, each in a new order."""

    @property
    def continual(self) -> bool:
        return True

    @property
    def segment(self) -> str:
        """None of its own: it names each of its parts."""
        return ""

    def extend(self, stream: Stream, rng: np.random.Generator) -> Stream:
        return stream.then(self._concatenate, rng)

    def _concatenate(self, stream: Stream, rng: np.random.Generator) -> Stream:
        require_one_batch_size(self.shifts)
        # A later pass is shuffled before any ordering, so classes in blocks come in new blocks.
        passes = [stream, *(stream.before_ordering(_shuffle, rng) for _ in range(self.passes - 1))]
        segments: list[Stream] = []
        for one_pass in passes:
            if self.images == "divided":
                segments += apply_to_shares(self.shifts, one_pass, rng)
            else:
                segments += [apply_to_part(shift, one_pass, rng) for shift in self.shifts]
        ordered = len(segments) > 1 or segments[0].ordered
        return Stream(Split.join([segment.split for segment in segments]), ordered)


def apply_to_part(shift: Shift, stream: Stream, rng: np.random.Generator) -> Stream:
    """One of a stream's several shifts, with its images named for the report's columns."""
    return named(apply_shift(shift, stream, rng), shift)


def named(part: Stream, shift: Shift) -> Stream:
    """The part of a stream that this shift has made, as a segment."""
    return Stream(part.split.named(shift.segment), part.ordered) if shift.segment else part


def apply_to_shares(
    shifts: tuple[Shift, ...], stream: Stream, rng: np.random.Generator
) -> list[Stream]:
    """Each shift on the next equal share of the stream's images, or of those that it brings in."""
    if len(shifts) == 1:
        return [apply_to_part(shifts[0], stream, rng)]
    segments, brought_in = [], np.empty(0, int)
    for number, shift in enumerate(shifts):
        share = stream.then(partial(_take_share, stream, number, len(shifts)), rng)
        segment = apply_to_part(shift, share, rng)
        # Shares of two sets that overlap, such as two lists of new classes, may meet at their ends.
        split = segment.split.take(~np.isin(segment.split.ids, brought_in))
        brought_in = np.append(brought_in, split.ids[~np.isin(split.ids, stream.split.ids)])
        segments.append(Stream(split, segment.ordered))
    require_images(segments)
    return segments


def require_one_batch_size(shifts: Iterable[Shift]) -> None:
    """Refuse segments that differ in their batch size, of which a stream has one."""
    if len({shift.batch_size for shift in shifts}) > 1:
        raise ZooError(
            "A stream has one batch size, so `batches` cannot hold for a part of it. "
            "Compose it with the whole stream."
        )


def require_images(shares: list[Stream]) -> None:
    """Refuse a division that leaves a shift out."""
    if not all(share.split for share in shares):
        raise ZooError(f"There are too few images to give each of {len(shares)} shifts a share.")


def _take_share(
    whole: Stream, number: int, count: int, stream: Stream, rng: np.random.Generator
) -> Stream:
    """One of `count` consecutive shares of `whole`, or of the images brought in for it."""
    if stream.ordered and stream is not whole:
        # The shares would come from different orderings, and add up to none.
        raise ZooError(
            "An ordered stream cannot be divided among shifts that bring in other images or "
            "order it anew. Put the ordering inside each of them: compose: [domain, class_shift]."
        )
    share = np.array_split(np.arange(len(stream.split)), count)[number]
    return Stream(stream.split.take(share), stream.ordered)


def _shuffle(stream: Stream, rng: np.random.Generator) -> Stream:
    return Stream(stream.split.take(rng.permutation(len(stream.split))))
