"""The two figures."""

import numpy as np
from matplotlib.figure import Figure


def _axes(title, xlabel, ylabel):
    axes = Figure(figsize=(6.4, 4), dpi=150, layout="constrained").subplots()
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def accuracy_against_epsilon(epsilons, accuracies, noiseless, delta, is_seeded):
    title = "DP-SGD, with seeded noise: not private" if is_seeded else "DP-SGD"
    axes = _axes(title, f"privacy budget ε, at δ = {delta:g}", "held-out accuracy (%)")
    axes.plot(epsilons, 100 * np.array(accuracies), "o-", label="with noise")
    if noiseless is not None:
        axes.axhline(100 * noiseless, color="grey", linestyle="--", label="clipped, with no noise")
    axes.set_xscale("log")
    axes.set_xticks(epsilons, [f"{epsilon:.2g}" for epsilon in epsilons])
    axes.minorticks_off()
    axes.legend(loc="lower right")
    return axes.figure


def norms_by_label(norms, flipped):
    axes = _axes("Per-sample gradient norms", "mean norm over training", "examples")
    bins = np.histogram_bin_edges(norms, 40)
    axes.hist(norms[~flipped], bins, log=True, alpha=0.7, label="label as given")
    if flipped.any():
        axes.hist(norms[flipped], bins, log=True, alpha=0.7, label="label flipped")
    axes.legend()
    return axes.figure
