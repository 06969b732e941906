"""Labelled examples, from scikit-learn's digits or from the user's file."""

import zipfile
import zlib
from collections import Counter
from typing import NamedTuple

import numpy as np

import fxforms as fx
from examples.command_line import InputError
from examples.per_sample_grads.csv_table import read_table

FEWEST_EXAMPLES = 10


class Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # positions in `classes`
    classes: list
    places: np.ndarray  # where each example came from, such as "line 7"

    def subset(self, rows):
        return Data(self.x[rows], self.y[rows], self.classes, self.places[rows])


def load(path=None, label=None, decimal=None):
    if path is None:
        from sklearn.datasets import load_digits

        return _checked(*_indexed(*load_digits(return_X_y=True)))
    try:
        if path.suffix.lower() == ".npz":
            return _checked(*_indexed(*_read_npz(path, label or "y")))
        return _checked(*read_table(path.read_bytes(), label, decimal))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_npz(path, label):
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            features = "X" if "X" in archive else "x"
            if not {features, label} <= set(archive):
                raise InputError(f"expected arrays named x and {label}, but found {[*archive]}")
            x, y = np.asarray(archive[features]), np.asarray(archive[label])
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"cannot be read as .npz; is it cut short or pickled? ({error})") from None
    if x.dtype.kind not in "biuf" or y.ndim != 1 or x.shape[:1] != y.shape or not x.size:
        raise InputError(
            f"expected a row of numbers in x for each label in {label}, but x is {x.dtype} of "
            f"shape {x.shape} and {label} has shape {y.shape}"
        )
    return x.reshape(len(x), -1), y


def _indexed(x, y):
    return x, y.astype(str), [f"index {i}" for i in range(len(y))]


def _class_of(label):
    """One key for the spellings of a label: 1 and 1.0, or Cat and cat. Numbers sort first."""
    try:
        return 0, float(label.replace(",", "."))
    except ValueError:
        return 1, label.casefold()


def _checked(x, labels, places):
    with np.errstate(over="ignore"):
        x = np.asarray(x, np.float32)
    if len(x) < FEWEST_EXAMPLES:
        raise InputError(f"has {len(x)} examples, and at least {FEWEST_EXAMPLES} are needed")
    keys = [*map(_class_of, labels)]
    counts = Counter(keys)
    for place, finite, label, key in zip(places, np.isfinite(x).all(1), labels, keys, strict=True):
        if not finite:
            raise InputError(f"{place} has a value that is NaN, infinite or too large")
        if str(label).casefold() == "nan":
            raise InputError(f"{place} has no label")
        if counts[key] == 1:
            raise InputError(
                f"{place} is the only example of the class {str(label)!r}. Remove it, or name the "
                f"right column with --label"
            )
    if len(counts) < 2:
        raise InputError(f"every example has the label {str(labels[0])!r}; two classes are needed")
    numbers = {key: number for number, key in enumerate(sorted(counts))}
    classes = [str(labels[keys.index(key)]) for key in numbers]
    return Data(x, np.array([numbers[key] for key in keys]), classes, np.array(places))


def standardised(data, reference):
    """`data`, with the features shifted and scaled by their statistics in `reference`."""
    mean, deviation = reference.x.mean(0, dtype=float), reference.x.std(0, dtype=float)
    scaled = (data.x - mean) / np.where(deviation > 0, deviation, 1)
    # The bound keeps a feature that is nearly constant from dominating a gradient.
    return data._replace(x=np.clip(scaled, -3, 3).astype(np.float32))


def hold_out(key, data):
    """Private training data, and a fifth of the data that is treated as public."""
    order = fx.random.permutation(key, len(data.y))
    test, train = map(data.subset, np.split(order, [len(order) // 5]))
    return standardised(train, test), standardised(test, test)
