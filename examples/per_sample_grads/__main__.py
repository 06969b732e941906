"""Train a classifier with differential privacy, or find wrong labels, by per-sample gradients."""

import argparse
import functools
import math
import sys
from pathlib import Path

import numpy as np

import fxforms as fx
from examples.command_line import add_command, progress_bar, run_command, save_plot, within
from examples.per_sample_grads import data, model, ranking
from examples.per_sample_grads.demo import run_demo


def parse_arguments(argv):
    parser = argparse.ArgumentParser("python -m examples.per_sample_grads", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_training(name, description, run, plot, epochs):
        add = add_command(commands, name, description, run, plot)
        add("--data", "a CSV or .npz file, in place of scikit-learn's digits", type=Path)
        add("--label", "the labels' column (default: the text one, else the last) or array (y)")
        add("--decimal", "the CSV's decimal mark", choices=(".", ","), metavar="MARK")
        add("--hidden", "units in the hidden layer", type=within(int, 1), default=64)
        add("--epochs", "passes over the data", type=within(int, 1), default=epochs)
        return add

    add_command(commands, "demo", "Compiled per-sample gradients against a loop.", run_demo)
    add = add_training("private", "DP-SGD at several budgets.", run_private, "dp_sgd.png", 30)
    add("--epsilon", "budgets", type=within(float, 0.1), nargs="+", default=[0.5, 1, 2, 4, 8])
    add("--delta", "of every budget", type=within(float, 1e-12, 1), default=1e-5)
    add("--batch", "the expected size of a batch", type=within(int, 1), default=256)
    add("--clip", "the bound on each gradient's norm", type=within(float, 1e-6), default=1.0)
    add("--rate", "the learning rate", type=within(float, 1e-9), default=0.5)
    add = add_training("rank", "Rank by gradient norm.", run_ranking, "gradient_norms.png", 20)
    add("--flip", "the share of labels to make wrong", type=within(float, 0, 1), default=0.05)
    add("--top", "how many examples to list", type=within(int, 0), default=10)
    return parser.parse_args(argv)


def passing_bar(title, unit):
    return functools.partial(progress_bar, title=title, unit=unit, leave=False)


def load_examples(options):
    examples = data.load(options.data, options.label, options.decimal)
    count, features = examples.x.shape
    print(f"{count} examples of {features} features, in {len(examples.classes)} classes")
    return examples


def run_private(options):
    key, examples = fx.random.key(options.seed), load_examples(options)

    from examples.per_sample_grads import plots, private  # slow to import, and not for the demo

    split_key, *run_keys = fx.random.split(key, len(options.epsilon) + 2)
    train, test = data.hold_out(split_key, examples)
    schedule = private.Schedule.of(len(train.y), options.batch, options.epochs)
    settings = {"clip": options.clip, "rate": options.rate, "hidden": options.hidden}
    print(f"{len(train.y)} private examples, {len(test.y)} held out, {schedule.steps} steps")
    print("epsilon  noise  accuracy")
    spent, accuracies = [], []
    for run_key, budget in zip(run_keys, [*sorted(options.epsilon), None], strict=True):
        noise = schedule.noise_for(budget, options.delta) if budget else 0.0
        spent.append(schedule.epsilon(noise, options.delta) if budget else math.inf)
        progress = passing_bar(f"epsilon {spent[-1]:.2f}", "step")
        params = private.train(run_key, train, schedule, noise=noise, progress=progress, **settings)
        accuracies.append(model.accuracy(params, test))
        print(f"{spent[-1]:7.2f} {noise:6.2f} {accuracies[-1]:9.1%}")
    print("The noise is not cryptographically secure: do not rely on it to protect real data.")
    figure = plots.accuracy_against_epsilon(
        spent[:-1], accuracies[:-1], accuracies[-1], options.delta
    )
    save_plot(figure, options.plot)


def run_ranking(options):
    key, examples = fx.random.key(options.seed), load_examples(options)

    from examples.per_sample_grads import plots

    flip_key, train_key = fx.random.split(key)
    noisy, flipped = ranking.flip_labels(flip_key, examples, options.flip)
    norms = ranking.mean_gradient_norms(
        train_key,
        data.standardised(noisy, noisy),
        hidden=options.hidden,
        epochs=options.epochs,
        progress=passing_bar("training", "epoch"),
    )
    print("   norm  example       label")
    for row in np.argsort(-norms)[: options.top]:
        origin = f" (flipped from {examples.classes[examples.y[row]]})" if flipped[row] else ""
        print(f"{norms[row]:7.2f}  {noisy.places[row]:13} {noisy.classes[noisy.y[row]]}{origin}")
    if flipped.any():
        print(ranking.describe_recovery(norms, flipped))
    save_plot(plots.norms_by_label(norms, flipped), options.plot)


def main(argv=None):
    run_command(parse_arguments(argv))


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # labels may be in any script
    main()
