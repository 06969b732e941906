"""What to tell a user whose pytree has a leaf that a transform cannot use."""

import dataclasses

import numpy as np

from fxforms.core.pytree import TreeSpec

REGISTER_ADVICE = "Use a dict, or a dataclass registered with fxforms.register_dataclass."


def field_advice(spec: TreeSpec, position: int) -> str:
    """How to make a leaf static if it lies in a registered dataclass, and otherwise nothing."""
    for entry in reversed(spec.accessors()[position]):
        if dataclasses.is_dataclass(entry.type) and isinstance(entry.entry, str):
            return (
                f"To keep that field as it is, make it part of the structure: "
                f"register_dataclass({entry.type.__name__}, meta_fields=[{entry.entry!r}])."
            )
    return ""


def leaf_advice(spec: TreeSpec, position: int, leaf: object, otherwise: str = "") -> str:
    """The way out for a leaf that is not a number. `otherwise` suits any leaf."""
    if isinstance(leaf, np.ndarray | np.generic) and not isinstance(leaf, str | bytes):
        convert = f"Its dtype is {leaf.dtype}: if it holds numbers, convert it with astype(float)."
        return f"{convert} {otherwise}".strip()
    if dataclasses.is_dataclass(leaf):
        return f"Register its class with fxforms.register_dataclass. {otherwise}".strip()
    may_hold_arrays = hasattr(leaf, "__dict__") and not callable(leaf)
    for_containers = f"If it holds arrays: {REGISTER_ADVICE}" if may_hold_arrays else ""
    return field_advice(spec, position) or f"{otherwise} {for_containers}".strip()
