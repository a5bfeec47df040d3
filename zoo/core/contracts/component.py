"""What every plugin has in common: options."""

from collections.abc import Mapping
from dataclasses import Field, dataclass
from typing import Any, ClassVar, Self, dataclass_transform


@dataclass_transform(kw_only_default=True, eq_default=False)
class Component:
    """A class whose annotated attributes are its options in a recipe.

    The annotation is checked by pydantic, and a string below the attribute describes
    it. `__post_init__` may raise `ZooError` for options that do not go together.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    __pydantic_config__: ClassVar[dict[str, Any]] = {"use_attribute_docstrings": True}

    citation: ClassVar[str] = ""
    """The paper to cite, for `zoo show`."""
    example: ClassVar[str] = ""
    """If some options have no default: YAML values for them, which `zoo check` then uses."""
    former_defaults: ClassVar[Mapping[str, object]] = {}
    """Options whose default has changed, with the one that earlier releases had.

    A shift of a run that they stored, and a method whose state they saved, go on with these.
    """

    reference_part: ClassVar[str | None] = None
    """For a method or monitor: the name and version of its calibration in a model's `Reference`.

    Such a calibration holds no images, does not grow with the data and depends on no option. A
    subclass that overrides `calibrate` does not inherit the name.
    """

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False)

    def for_smoke(self) -> Self:
        """This component as `--smoke` runs it: quick, and with no need of a network."""
        return self
