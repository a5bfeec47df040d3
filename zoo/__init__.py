"""A YAML-driven model zoo for image classifiers that meet shifted data.

The names in `__init__.pyi` are all that a program or a plugin may import. They load on first
use, so that commands which need no torch start at once.
"""

import os
import sys

import lazy_loader

if sys.platform == "darwin":
    # An operator that MPS lacks then runs on the CPU, and torch says so once. torch reads this
    # when it is imported.
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
