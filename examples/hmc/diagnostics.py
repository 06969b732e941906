"""Summaries and plots of a posterior, by ArviZ."""

import warnings

import numpy as np

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # it announces its next major version
    import arviz as az


def inference_data(posterior):
    """Elements are numbered from 1, as posteriordb names them."""
    statistics = posterior.statistics._asdict()
    return az.from_dict(posterior.draws, sample_stats=statistics, index_origin=1)


def summary(data, reference=None):
    """A table with a row per number. With a `reference`, also how far each mean is from it.

    That distance, `z`, is in units of the two Monte Carlo standard errors combined.
    """
    table = az.summary(data, round_to="none")[["mean", "sd", "mcse_mean", "ess_bulk", "r_hat"]]
    if reference is None:
        return table
    means, errors = np.transpose([reference.get(name, (np.nan, np.nan)) for name in table.index])
    return table.assign(
        reference=means, z=(table["mean"] - means) / np.hypot(table.mcse_mean, errors)
    )


def save_plot(data, title, path):
    """Each quantity's density and trace, with divergences marked."""
    rows = len(data.posterior.data_vars)
    layout = {"layout": "constrained"}
    axes = az.plot_trace(data, figsize=(11, 0.5 + 2 * rows), backend_kwargs=layout)
    axes[-1, 1].set_xlabel("draw")
    figure = axes[0, 0].figure
    figure.suptitle(title)
    figure.savefig(path, dpi=100)
