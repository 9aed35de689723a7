"""One fit over several processes, each of which holds only its own sites.

The processes pool a pilot sample of sites, from which all learn the same designs and find the same
start. The last climb then sums the gradient over every device of every process.
"""

import copy
import io
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.sharding import NamedSharding, PartitionSpec

from jaxocc.data.layout import Layout
from jaxocc.data.selection import Selection
from jaxocc.data.surveys import Surveys
from jaxocc.data.syntax import parse
from jaxocc.errors import InputError
from jaxocc.inference.diagnosis import diagnose
from jaxocc.inference.fit import PartialFit
from jaxocc.inference.fitting import fit_likelihoods
from jaxocc.inference.search import Climber, drive
from jaxocc.kernels import devices
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.rows import select
from jaxocc.models.sums import Everywhere
from jaxocc.storage.files import read, write

PILOT = 10_000  # sites in all


def fit_distributed(model: Model, surveys: Surveys, *, seed: int = 0) -> PartialFit:
    """Fit one model to the sites of all processes. Call it in each, after `jax.distributed.initialize`.

    Every process gets the same coefficients and log-likelihood. Its states, trend and default
    predictions are for its own sites. Each must have the same seasons, and as many devices.
    """
    own, failure = None, None
    try:
        own = _own_rows(model, surveys)
    except InputError as error:  # the others must hear of it, or they would wait for ever
        failure = f"Process {jax.process_index()}: {error}"
    messages = _exchange(failure or _message(own, seed))  # type: ignore[arg-type]
    for message in messages:
        if isinstance(message, str):
            raise InputError(message)
    assert own is not None
    if any(each["seasons"] != messages[0]["seasons"] for each in messages):
        raise InputError("The processes have different seasons. Give all the same `seasons=[...]`.")

    names = surveys.names
    frames = [
        each["pilot"].assign(**{names.site: f"{number} " + each["pilot"][names.site].astype(str)})
        for number, each in enumerate(messages)
    ]
    by_season = surveys.season_covariates.rename_axis(names.season)
    pooled = Surveys.from_long(
        pd.concat(frames),
        *names,
        seasons=surveys.seasons,
        season_covariates=by_season if by_season.shape[1] else None,
    )
    (pilot,) = fit_likelihoods([Likelihood.bind(model, select([model], pooled))], seed=seed)
    # Rounding can differ between machines, so all continue from the first process's optimum.
    start = _exchange(pilot.theta)[0]

    sites, depth = (max(each[key] for each in messages) for key in ("sites", "depth"))
    own.layout = Layout(
        own.cells, len(own.sites), own.n_seasons, pilot.model.breadth, (sites, depth)
    )
    local = Likelihood.bind(pilot.model, own, like=pilot.likelihood)
    sharding = NamedSharding(devices.mesh(everywhere=True), PartitionSpec(devices.AXIS))
    blocks = jax.tree.map(
        lambda each: jax.make_array_from_process_local_data(sharding, np.asarray(each)),
        local.sites[0],
    )
    whole, n_sites = copy.copy(pilot.likelihood), sum(each["sites"] for each in messages)
    vars(whole).update(sites=(Everywhere(blocks),), compact=(Everywhere(blocks),))

    climber = Climber(whole)
    climber.scales *= (pilot.n_sites / n_sites) ** 0.5
    (optimum,) = drive(
        [
            climber.finish(
                start if pilot.is_regular or pilot.n_sites == n_sites else climber.released(start)
            )
        ],
        quiet=True,
    )
    if not optimum.loglik > -1e20:
        raise InputError(f"Some site's history is impossible under {model.label()}.")
    problems = diagnose(pilot.likelihood, optimum) + [
        each for each in pilot.problems if each.kind in ("phantom", "approximation")
    ]
    return PartialFit.at(optimum, local, problems, all_sites=n_sites)


def _own_rows(model: Model, surveys: Surveys) -> Selection:
    if not isinstance(surveys, Surveys) or surveys.trials:
        raise InputError("fit_distributed needs Surveys, without trials.")
    if any(parse(each.formula or "~ 1").groups for each in model.parameters.values()):
        raise InputError("fit_distributed does not take random intercepts.")
    selection = select([model], surveys)
    selection.warn(stacklevel=4)
    return selection


def _message(selection: Selection, seed: int) -> dict[str, Any]:
    """This process's sizes, and some sites that between them hold each level and extreme value."""
    surveys, n_sites = selection.surveys, len(selection.sites)
    sites = selection.cells // selection.n_seasons
    chosen = [
        np.random.default_rng(seed).permutation(n_sites)[: PILOT // jax.process_count()],
        sites[selection.y != 0][:50],
    ]
    for level, name in selection.needs:
        column = selection.table(level, [name])[name].reset_index(drop=True)
        rows = column.drop_duplicates().index
        rows = rows if len(rows) <= 1000 else [column.idxmin(), column.idxmax()]
        chosen.append(
            sites[rows] if level == "visit" else np.asarray(rows) // (len(column) // n_sites)
        )
    kept = np.isin(
        surveys.cells // selection.n_seasons, selection.site_rows[np.concatenate(chosen)]
    )
    y = np.full(len(kept), np.nan)
    y[selection.rows] = selection.y
    frame = surveys.with_response(y).frame[kept].drop(columns=surveys.season_covariates.columns)
    return {
        "pilot": frame,
        "seasons": list(surveys.seasons),
        "sites": n_sites,
        "depth": int(np.bincount(selection.cells).max()),
    }


def _exchange(message: Any) -> list[Any]:
    """Every process's message."""
    from jax.experimental.multihost_utils import process_allgather

    write(message, buffer := io.BytesIO())
    content = np.frombuffer(buffer.getvalue(), np.uint8)
    sizes = process_allgather(np.array([len(content)]), tiled=True)
    contents = process_allgather(np.pad(content, (0, sizes.max() - len(content)))[None], tiled=True)
    return [
        read(io.BytesIO(row[:size].tobytes())) for row, size in zip(contents, sizes, strict=True)
    ]
