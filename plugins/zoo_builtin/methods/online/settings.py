"""Settings that papers give for CIFAR-10, CIFAR-100 and ImageNet alone."""

from math import log

import numpy as np


def for_classes(classes: int, values: tuple[float, float, float]) -> float:
    """A setting for this many classes, from those published for 10, 100 and 1,000.

    Between them it is interpolated in log K.
    """
    return float(np.interp(log(classes, 10), (1, 2, 3), values))
