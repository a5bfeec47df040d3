"""Does batch normalisation remove the surprise? The monitor maps only the unadapted model."""

from zoo_builtin.methods.normalisation.adabn import Adabn
from zoo_unit_surprise.methods.base import SurpriseMethod


class AdabnMap(SurpriseMethod, Adabn):
    """`adabn`, with a map of the surprise that remains after it."""

    calibration_options = ("activations", "source_images")
