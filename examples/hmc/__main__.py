"""Sample a posterior with NUTS or HMC, and print and plot its diagnostics."""

import argparse
import functools
import sys
import time
from pathlib import Path

from examples.command_line import executor_at, whole_number
from examples.hmc.data_files import DataError, load_fields, load_reference
from examples.hmc.demo import run_demo
from examples.hmc.dynamics import hmc_transition
from examples.hmc.models import MODELS
from examples.hmc.nuts import nuts_transition
from examples.hmc.sampler import BLOCK, StartingPointError, sample


def probability(text):
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number between 0 and 1, not {text!r}")
    return float(text)


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m examples.hmc", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name, description, chains, draws):
        command = commands.add_parser(name, help=description, description=description)

        def add(flag, help, **options):
            shown = " (default: %(default)s)" if "default" in options else ""
            command.add_argument(flag, help=help + shown, **options)

        add("--seed", "of every random draw", type=whole_number(0, 2**32 - 1), default=0)
        add("--chains", "run together by vmap", type=whole_number(1), default=chains)
        add("--draws", "kept from each chain", type=whole_number(4), default=draws)
        return add

    add_command("demo", "A quick run of compiled HMC on eight schools.", chains=16, draws=2000)
    for name, model in MODELS.items():
        add = add_command(name, model.__doc__, chains=4, draws=2000)
        add(
            "--data",
            "posteriordb's JSON file, zipped or not, or a folder with data.json",
            type=Path,
        )
        add("--reference", "posteriordb's JSON file of means to compare with", type=Path)
        add("--warmup", "transitions that adapt", type=whole_number(BLOCK), default=1000)
        add("--sampler", "the transition", choices=("nuts", "hmc"), default="nuts")
        add("--steps", "leapfrog steps of hmc", type=whole_number(1), default=16)
        add("--max-depth", "most doublings of nuts", type=whole_number(1, 30), default=10)
        add("--mass", "the mass matrix", choices=("diagonal", "dense"), default="diagonal")
        add("--target-acceptance", "that warm-up aims at", type=probability, default=0.8)
        add("--scheduler", "spread the chains over this Dask cluster", metavar="ADDRESS")
        add("--plot", "where to save the plot", type=Path, default=Path(f"hmc_{name}.png"))
    return parser.parse_args(argv)


def run_model(options):
    model = MODELS[options.command](**load_fields(options.command, options.data))
    reference = load_reference(options.reference) if options.reference else None
    if not options.plot.parent.is_dir():
        raise DataError(f"{options.plot.parent}: no such folder to save the plot in")

    # These take seconds to import, which the demo and a bad file should not wait for.
    from tqdm import tqdm

    from examples.hmc import diagnostics

    transitions = {
        "nuts": functools.partial(nuts_transition, max_depth=options.max_depth),
        "hmc": functools.partial(hmc_transition, steps=options.steps),
    }
    with executor_at(options.scheduler) as executor:
        start = time.perf_counter()
        posterior = sample(
            model,
            transition=transitions[options.sampler],
            chains=options.chains,
            warmup=options.warmup,
            draws=options.draws,
            dense_mass=options.mass == "dense",
            target_acceptance=options.target_acceptance,
            seed=options.seed,
            executor=executor,
            progress=functools.partial(tqdm, unit_scale=BLOCK, unit=" transitions", disable=None),
        )
        seconds = time.perf_counter() - start

    data, statistics = diagnostics.inference_data(posterior), posterior.statistics
    size = f"{options.chains} chains of {options.draws} draws"
    title = f"{options.command}: {size} by {options.sampler.upper()}"
    print(f"{title}, in {seconds:.1f} s with warm-up and compiling")
    print(diagnostics.summary(data, reference).round({"ess_bulk": 0}).round(4).to_string())
    print(
        f"divergences {statistics.diverging.sum()}, "
        f"acceptance {statistics.acceptance_rate.mean():.2f}, "
        f"leapfrog steps per draw {statistics.n_steps.mean():.1f}"
    )
    try:
        diagnostics.save_plot(data, title, options.plot)
    except (OSError, ValueError) as error:
        raise DataError(f"{options.plot}: cannot save the plot ({error})") from None
    print(f"saved {options.plot}")


def main(argv=None):
    options = parse_arguments(argv)
    if options.command == "demo":
        run_demo(options.chains, options.draws, options.seed)
        return
    try:
        run_model(options)
    except (DataError, StartingPointError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
