"""Labelled examples, from scikit-learn's digits or from the user's file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from examples.archives import DAMAGE, check_size, read_npz
from examples.command_line import InputError, needing_packages
from examples.per_sample_grads.csv_cells import class_name, is_missing, is_number, value_of
from examples.per_sample_grads.csv_table import Options, Table, read_table

FEWEST_EXAMPLES = 10
LARGEST_CSV = 2**30  # bytes
LARGEST_NPZ = 2**33  # bytes, unpacked


class Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # positions in `classes`
    classes: list
    places: np.ndarray  # where each example came from, such as "line 7"
    features: Sequence[str] = ()
    reading: str = ""
    classes_are_public: bool = False  # they were known beforehand, and not found in the rows

    def subset(self, rows):
        return self._replace(x=self.x[rows], y=self.y[rows], places=self.places[rows])


def load(path=None, label=None, decimal=None, *, classes=None, **options):
    """`classes` lists all that may occur. The other options are those of `csv_table.Options`."""
    options = Options(label, decimal, **options)
    if path is None:
        _refuse_options(options, "the built-in digits")
        with needing_packages():
            from sklearn.datasets import load_digits

        return _checked(_indexed(*load_digits(return_X_y=True)), classes or [*"0123456789"])
    try:
        if path.suffix.lower() == ".npz":
            _refuse_options(options._replace(label=None), "an .npz file")
            return _checked(_read_npz(path, label or "y"), classes)
        check_size(path, path.stat().st_size, LARGEST_CSV)
        return _checked(read_table(path.read_bytes(), options), classes)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None


def _refuse_options(options: Options, what: str) -> None:
    for name, value in options._asdict().items():
        if value not in (None, ()):
            raise InputError(f"--{name} is for a CSV file, and not for {what}")


def _read_npz(path: Path, label: str) -> Table:
    try:
        arrays = read_npz(path, LARGEST_NPZ, {"x", "X", label})
    except DAMAGE as error:
        raise InputError(f"cannot be read as .npz; is it cut short or pickled? ({error})") from None
    features = "X" if "X" in arrays else "x"
    if not {features, label} <= set(arrays):
        raise InputError(f"expected arrays named x and {label}, but found {[*arrays]}")
    x, y = arrays[features], arrays[label]
    if x.dtype.kind not in "biuf" or y.ndim != 1 or x.shape[:1] != y.shape or not x.size:
        raise InputError(
            f"expected a row of numbers in x for each label in {label}, but x is {x.dtype} of "
            f"shape {x.shape} and {label} has shape {y.shape}"
        )
    table = _indexed(x.reshape(len(x), -1), y)
    return table._replace(reading=f"the labels are in the array {label!r}")


def _indexed(x: np.ndarray, y: np.ndarray) -> Table:
    texts = np.strings.decode(y, "utf-8", "backslashreplace") if y.dtype.kind == "S" else y
    return Table(x, texts.astype(str).tolist(), [f"index {i}" for i in range(len(y))])


def _numbers_first(name: str) -> tuple[float, str]:
    return value_of(name) if is_number(name) else np.inf, name


def _checked(table: Table, listed: Sequence[str] | None) -> Data:
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(table.x, np.float32)
    if len(x) < FEWEST_EXAMPLES:
        raise InputError(f"has {len(x)} examples, and at least {FEWEST_EXAMPLES} are needed")
    names = [*map(class_name, table.labels)]
    counts = Counter(names)
    classes = sorted(set(map(class_name, listed or counts)), key=_numbers_first)
    numbers = {name: number for number, name in enumerate(classes)}
    for place, finite, name in zip(table.places, np.isfinite(x).all(1), names, strict=True):
        if not finite:
            raise InputError(f"{place} has a value that is NaN, infinite or too large")
        if is_missing(name) and not (listed and name in numbers):
            hint = f", only {name!r}. Remove it, or if that is a class, list all with --classes"
            raise InputError(f"{place} has no label{hint if name else ''}")
        if name not in numbers:
            raise InputError(f"{place} has the label {name!r:.40}, which is not among --classes")
        if counts[name] == 1 and not listed:
            is_first = table.may_hide_header and place == table.places[0]
            raise InputError(
                f"{place} is the only example of the class {name!r:.40}. Correct or remove it, "
                f"{'pass --header yes if it holds headings, ' if is_first else ''}or name the "
                f"right column with --label"
            )
    if len(classes) < 2:
        raise InputError(f"every example has the label {names[0]!r}; two classes are needed")
    y = np.array([numbers[name] for name in names])
    return Data(x, y, classes, np.array(table.places), table.features, table.reading, bool(listed))


def standardised(data):
    """`data`, with the features shifted and scaled by their exact statistics. It is not private."""
    mean, deviation = data.x.mean(0, dtype=float), data.x.std(0, dtype=float)
    scaled = (data.x - mean) / np.where(deviation > 0, deviation, 1)
    # The bound keeps a feature that is nearly constant from dominating a gradient.
    return data._replace(x=np.clip(scaled, -3, 3).astype(np.float32))
