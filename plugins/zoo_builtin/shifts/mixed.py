"""Several shifts, interleaved."""

from typing import Annotated

import numpy as np
from pydantic import Field

from zoo import Shift, Split, ZooError
from zoo_builtin.shifts.compose import Compose, apply_shift
from zoo_builtin.shifts.iid import Iid
from zoo_builtin.shifts.sequence import (
    apply_to_shares,
    named,
    require_images,
    require_one_batch_size,
)
from zoo_builtin.shifts.stream import Stream, brings_in

TWO_ORDERS = (
    "`mixed` cannot keep the order of its stream if one of its shifts moves or drops images. "
    "Order the images either before it or inside it."
)


class Mixed(Compose):
    """Each image gets one of several shifts, so that a batch holds them all."""

    shifts: Annotated[tuple[Shift, ...], Field(min_length=1)]
    """Each gets an equal share of the images."""

    @property
    def mixed(self) -> bool:
        return True

    @property
    def segment(self) -> str:
        """None of its own: it names each of its parts."""
        return ""

    def extend(self, stream: Stream, rng: np.random.Generator) -> Stream:
        return stream.then(self._mix, rng)

    def _mix(self, stream: Stream, rng: np.random.Generator) -> Stream:
        require_one_batch_size(self.shifts)
        return self._in_place(stream, rng) if stream.ordered else self._interleave(stream, rng)

    def _interleave(self, stream: Stream, rng: np.random.Generator) -> Stream:
        """Merge the shares at random. One that its own shift has ordered stays in that order."""
        shares = apply_to_shares(self.shifts, stream, rng)
        share_of = np.repeat(np.arange(len(shares)), [len(share.split) for share in shares])
        order = rng.permutation(len(share_of))
        for number, share in enumerate(shares):
            if share.ordered:
                order[share_of[order] == number] = np.flatnonzero(share_of == number)
        merged = Split.join([share.split for share in shares]).take(order)
        return Stream(merged, ordered=any(share.ordered for share in shares))

    def _in_place(self, stream: Stream, rng: np.random.Generator) -> Stream:
        """Deal an ordered stream's images to the shifts at random, and put each back in place."""
        dealt = np.array_split(rng.permutation(len(stream.split)), len(self.shifts))
        places = [np.sort(own) for own in dealt]
        shares = []
        for shift, own in zip(self.shifts, places, strict=True):
            share = Stream(stream.split.take(own), ordered=True)
            # In a mixture `iid` stands for the clean images, and not for a shuffle.
            share = share if isinstance(shift, Iid) else apply_shift(shift, share, rng)
            shares.append(named(share, shift))
        joined = Split.join([share.split for share in shares])
        if brings_in(joined, stream.split):  # These have no places: mix first, and then order.
            return stream.before_ordering(self._interleave_unordered, rng)
        require_images(shares)
        if not np.array_equal(joined.ids, stream.split.ids[np.concatenate(places)]):
            raise ZooError(TWO_ORDERS)
        return Stream(joined.take(np.argsort(np.concatenate(places))), ordered=True)

    def _interleave_unordered(self, stream: Stream, rng: np.random.Generator) -> Stream:
        mixture = self._interleave(stream, rng)
        if mixture.ordered:
            raise ZooError(TWO_ORDERS)
        return mixture
