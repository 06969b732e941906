import pkgutil

import numpy as np

import fxforms.numpy as fnp


def test_no_public_name_is_added():
    assert {name for name in vars(fnp) if not name.startswith("_")} <= set(dir(np))


def test_no_module_hides_a_name_of_numpys():
    modules = {module.name for module in pkgutil.iter_modules(fnp.__path__)}
    assert modules & set(dir(np)) == {"fft", "linalg"}
    assert {name for name in modules if not name.startswith("_")} == {"fft", "linalg"}
