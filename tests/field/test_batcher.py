"""How waiting requests become batches."""

import time
from threading import Event

import numpy as np

from zoo.field.server import batcher


def test_it_waits_for_the_clients_of_a_quick_batch_but_not_for_a_lone_one(monkeypatch):
    for name in ("SHORTEST_GAP_SECONDS", "LONGEST_GAP_SECONDS", "LEAST_WAIT_SECONDS"):
        monkeypatch.setattr(batcher, name, 600)
    sizes, has_begun, may_end = [], Event(), Event()

    def classify(pixels, streams):
        sizes.append(len(pixels))
        has_begun.set()
        may_end.wait(60)
        return [{"stream": name} for name in streams]

    own, image = batcher.Batcher(classify), np.zeros((2, 2, 3), np.uint8)
    first = own.submit(image, "a")
    assert has_begun.wait(60)
    others = [own.submit(image, name) for name in "bc"]
    may_end.set()
    assert first.result(60) == {"stream": "a"}
    time.sleep(0.1)  # Far longer than that batch took.
    others.append(own.submit(image, "a"))
    assert [one.result(60)["stream"] for one in others] == list("bca")
    own.close()
    assert sizes == [1, 3]
