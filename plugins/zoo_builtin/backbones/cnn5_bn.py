"""The network of the unit-level surprise paper's appendix D."""

from zoo_builtin.backbones.cnn5 import Cnn5


class Cnn5Bn(Cnn5):
    """cnn5 with batch normalisation in every hidden layer."""

    batch_norm = True
