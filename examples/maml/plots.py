"""The figures that the two experiments save."""

import numpy as np
from matplotlib.figure import Figure

from examples.maml.meta import mean_and_error

COLOURS = {"MAML": "tab:green", "pretrained": "tab:blue"}


def sinusoid_figure(task, predictions, errors):
    """For each method: its predictions on `task`, and its errors on all tasks, step by step."""
    figure = Figure(figsize=(14, 4.4), layout="constrained")
    *fits, curves = figure.subplots(1, 3)
    x, y = (values[:, 0] for values in task.query)
    order = np.argsort(x)
    for axes, (name, colour) in zip(fits, COLOURS.items(), strict=True):
        axes.plot(x[order], y[order], color="black", linewidth=1, label="the wave")
        for steps, style, label in [(0, ":", "before"), (1, "--", "1 step"), (10, "-", "10 steps")]:
            axes.plot(x[order], predictions[name][steps, order, 0], style, c=colour, label=label)
        axes.scatter(*task.support, color="tab:red", marker="^", zorder=3, label="points shown")
        axes.set(title=f"{name}, on one new wave", xlabel="x", ylabel="y", ylim=(-7.5, 5.5))
        axes.legend(ncols=3, loc="lower center", fontsize="small", columnspacing=1)
        mean, margin = mean_and_error(errors[name])
        curves.errorbar(np.arange(len(mean)), mean, margin, color=colour, marker="o", label=name)
    title = f"{len(errors['MAML'])} new waves, with 95% intervals"
    curves.set(title=title, xlabel="gradient steps", ylabel="squared error", yscale="log")
    curves.grid(which="both", alpha=0.3)
    curves.legend()
    return figure


def omniglot_figure(first_step, losses, accuracies):
    """The loss at each step after `first_step`, and the spread of accuracy among the test tasks."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    training, test = figure.subplots(1, 2)
    steps, window = first_step + 1 + np.arange(len(losses)), max(len(losses) // 30, 1)
    training.plot(steps, losses, alpha=0.3, linewidth=0.7, label="each step")
    if losses:
        means = np.convolve(losses, np.ones(window) / window, "valid")
        training.plot(steps[window - 1 :], means, color="tab:blue", label=f"mean of {window}")
    training.set(title="Meta-training", xlabel="step", ylabel="query loss after adapting")
    training.legend()
    scores, counts = np.unique(accuracies, return_counts=True)
    test.bar(100 * scores, counts, width=3, color="tab:green")
    mean, margin = mean_and_error(100 * accuracies)
    title = f"Unseen alphabets: {mean:.1f}% ± {margin:.1f}"
    test.set(title=title, xlabel="accuracy of a task (%)", ylabel="tasks", xlim=(0, 103))
    return figure
