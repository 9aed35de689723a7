import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import jaxocc as jo

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def peepers():
    frame = jo.datasets.massachusetts_peepers()
    return jo.Surveys.from_long(frame, "y", "site", "season", "visit")
