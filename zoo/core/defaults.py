"""The plugins that zoo uses where nobody names one. Only migrations name any others.

Those with a package's name stay the built-in ones when a stranger's plugin has the same name.
"""

from zoo.core.registry import DISTRIBUTION

FOLDER_DATASET = f"{DISTRIBUTION}:folder"
SMOKE_DATASET = f"{DISTRIBUTION}:glyphs"
BACKBONE = "resnet18"

STREAM_METHOD = "auto"
FOLDER_METHOD = f"{{use: '{DISTRIBUTION}:auto', whole_target: true}}"
SEMI_SUPERVISED_METHOD = f"{DISTRIBUTION}:refit"

SHIFT_TEST = f"{{use: '{DISTRIBUTION}:shift_test', map_images: 0}}"
SURPRISE_MAP = f"{{use: '{DISTRIBUTION}:surprise_map', source_images: 500}}"
ALARM = f"{DISTRIBUTION}:drift_alarm"
ESTIMATOR = f"{DISTRIBUTION}:accuracy_estimate"
UNFAMILIAR = f"{DISTRIBUTION}:unfamiliar"

REFERENCE_MONITORS = (SHIFT_TEST, ALARM, ESTIMATOR, UNFAMILIAR)
REFERENCE_METHODS = (f"{DISTRIBUTION}:auto", f"{DISTRIBUTION}:prior_filter", SEMI_SUPERVISED_METHOD)
"""A model's reference holds the parts of these monitors and methods."""

MAX_STREAMS = 32
"""The named streams of an adapter, or of a server."""
