"""Pure functions from arrays to arrays. All work under `jit`, `vmap` and `grad`."""

from jaxocc.kernels.distributions import Bernoulli, Categorical, log_prob_of_visits
from jaxocc.kernels.hmm import draw_states, forward, smooth
from jaxocc.kernels.presence import catch_probability, presence_log_odds, presence_probability
from jaxocc.kernels.richness import richness_distribution

__all__ = [
    "Bernoulli",
    "Categorical",
    "catch_probability",
    "draw_states",
    "forward",
    "log_prob_of_visits",
    "presence_log_odds",
    "presence_probability",
    "richness_distribution",
    "smooth",
]
