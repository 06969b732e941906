"""A package that is missing or broken stops a command before its long work."""

import importlib
import sys

import pytest

from examples.command_line import InputError, needing_packages

HMC = "hmc", ["eight_schools"], "sample"
SINUSOID = "maml", ["sinusoid"], "train"
OMNIGLOT = "maml", ["omniglot", "--data=.", "--plot=plot.pdf"], "load_omniglot"
RANK = "per_sample_grads", ["rank"], "ranking"


@pytest.mark.parametrize(
    ("command", "module"),
    [
        (HMC, "arviz.plots.backends.matplotlib.traceplot"),
        (HMC, "matplotlib.figure"),
        (SINUSOID, "examples.maml.plots"),
        (SINUSOID, "matplotlib.figure"),
        (OMNIGLOT, "matplotlib.backends.backend_pdf"),
        (RANK, "sklearn.datasets"),
        (RANK, "matplotlib.figure"),
    ],
)
def test_the_work_does_not_start(command, module, monkeypatch, tmp_path):
    example, arguments, work = command
    program = importlib.import_module(f"examples.{example}.__main__")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(program, work, None)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match=f"missing or broken.*{module}.*pip install"):
        program.main(arguments)


def test_a_clash_between_packages_is_one_line_too():
    with pytest.raises(InputError, match="AttributeError: no style"), needing_packages():
        raise AttributeError("no style")
