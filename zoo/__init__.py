"""A YAML-driven model zoo for image classifiers that meet shifted data.

The names in `__init__.pyi` are all that a program or a plugin may import. They load on first
use, so that commands which need no torch start at once.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
