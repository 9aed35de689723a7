"""Occupancy and presence models for surveys that miss species and misreport them."""

import jax

jax.config.update("jax_enable_x64", True)

from jaxocc import datasets, kernels, plot
from jaxocc.analysis.comparison import average, compare, cross_validate, likelihood_ratio
from jaxocc.analysis.contract import check_observation
from jaxocc.analysis.derived import cumulative_detection, derive, dynamics, occupied_sites
from jaxocc.analysis.fish.effort import effort
from jaxocc.analysis.fish.presence import presence
from jaxocc.analysis.fish.regression import runs_test, select_by_deviance
from jaxocc.analysis.fish.validation import validate
from jaxocc.analysis.forecast import forecast
from jaxocc.analysis.goodness import goodness_of_fit
from jaxocc.analysis.information import loo, waic
from jaxocc.analysis.phantom import phantom_check
from jaxocc.analysis.planning import allocate, allocate_fishing, expected_precision, power
from jaxocc.analysis.profile import profile
from jaxocc.analysis.residuals import predictive_check, residuals
from jaxocc.analysis.sensitivity import sensitivity, tipping_point
from jaxocc.analysis.stages import select_in_stages, subsets
from jaxocc.data.catches import Catches
from jaxocc.data.readers.catches import read_catches
from jaxocc.data.readers.surveys import read_surveys
from jaxocc.data.records import bin_records
from jaxocc.data.surveys import Surveys
from jaxocc.distributed import fit_distributed
from jaxocc.errors import DataWarning, InputError, Problem
from jaxocc.inference.bayes.community import Community
from jaxocc.inference.bayes.posterior import Posterior
from jaxocc.inference.bayes.sampling import numpyro_model, sample
from jaxocc.inference.bootstrap import bootstrap
from jaxocc.inference.checkpoints import checkpoint
from jaxocc.inference.fit import Fit
from jaxocc.inference.fitting import fit_many
from jaxocc.inference.implicit import differentiable
from jaxocc.inference.simulation import simulate
from jaxocc.inference.species import fit_each, fit_species
from jaxocc.inference.verbs import fit
from jaxocc.kernels import (
    Bernoulli,
    Categorical,
    catch_probability,
    presence_log_odds,
    presence_probability,
    richness_distribution,
)
from jaxocc.models.catchability import CatchTrials, Removal
from jaxocc.models.component import Spec, column, parameter
from jaxocc.models.heterogeneity import LogitNormal, Mixture
from jaxocc.models.likelihood import likelihood
from jaxocc.models.observations import (
    CallingIndex,
    CheckedDetections,
    ConfirmedDetections,
    Detection,
    FalsePositives,
    IndividualDetection,
    Observation,
    Scores,
    either,
)
from jaxocc.models.occupancy import Occupancy
from jaxocc.models.priors import NegativeBinomial, Poisson, TwoPart, ZeroInflated
from jaxocc.models.states import Abundance, Dynamic, SeasonalOccupancy, State, Static
from jaxocc.storage.files import export, load, save
