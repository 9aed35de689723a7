"""What the figures draw, in data coordinates. All data are simulated or made up."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxocc as jo
from jaxocc.analysis.residuals import PredictiveCheck
from jaxocc.analysis.sensitivity import Sensitivity
from tests.support import grid, long, simulated

MODEL = jo.Occupancy(jo.Dynamic("~ x", "~ rain"), jo.Detection("~ wind"))
LIMITS = ["estimate", "lower", "upper"]
AWKWARD = ["_under", r"$\nosuch$", "a<b & $5"]
NAN = np.nan


@pytest.fixture(autouse=True)
def every_figure_renders():
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
    finally:
        plt.close("all")


@pytest.fixture(scope="module")
def fit():
    return jo.fit(MODEL, long(simulated()))


@pytest.fixture(scope="module")
def posterior(fit):
    """Two made-up chains around the fit, with one divergence."""
    diverged = np.arange(200).reshape(2, 100) == 130
    return jo.Posterior(fit.likelihood, fit.theta, [], fit.plausible(200, 0), diverged, [], "NUTS")


def points(ax, gid="estimates"):
    return np.concatenate([line.get_xydata() for line in ax.lines if line.get_gid() == gid])


def texts(items):
    return [each.get_text().replace(r"\$", "$").lstrip("\N{ZERO WIDTH SPACE}") for each in items]


def image(ax):
    return ax.images[-1].get_array().filled(NAN)


def table_of(rows, index=None):
    return pd.DataFrame(rows, index, LIMITS)


def test_trends_and_effects(fit):
    ax = plt.subplots()[1]
    assert jo.plot.trend(fit, ax=ax) is ax
    assert_allclose(points(ax), fit.trend()["smoothed"].reset_index())
    band = ax.collections[0].get_paths()[0].vertices
    assert set(band[:, 1]) == set(fit.trend()[["smoothed_lower", "smoothed_upper"]].stack())
    wind, p = points(jo.plot.effect(fit, "p", "wind")).T
    assert_allclose(p, fit.predict("p", pd.DataFrame({"wind": wind}))["estimate"])


def test_curves_show_missing_limits_and_line_up_their_levels():
    table = table_of([[0.5, 0.4, 0.6], [1, NAN, NAN], [0.3, 0.2, 0.4]], [2003, 2002, 2001])
    ax = jo.plot.curve(table)
    assert points(ax)[:, 0].tolist() == [2001, 2002, 2003]
    assert points(ax, "no limits").tolist() == [[2002, 1]]
    assert [each[:, 1].tolist() for each in ax.collections[1].get_segments()] == [
        [0.2, 0.4],
        [0.4, 0.6],
    ]
    ax = jo.plot.curve(table.set_axis(AWKWARD), label=AWKWARD[0])
    jo.plot.curve(table.set_axis(AWKWARD)[::-1], ax=ax, label=AWKWARD[1])
    assert points(ax)[:, 0].round().tolist() == [0, 1, 2, 2, 1, 0]
    assert texts(ax.get_xticklabels()) == AWKWARD
    assert texts(ax.get_legend().texts) == [AWKWARD[0], "No limits", AWKWARD[1]]


def test_coefficients(fit, posterior):
    ax = jo.plot.coefficients(fit)
    assert_allclose(points(ax), np.c_[fit.coef["estimate"], range(7)])
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], fit.coef[LIMITS[1:]])
    both = jo.plot.coefficients({"fit": fit, "posterior": posterior}, "p")
    assert texts(both.get_yticklabels()) == ["p Intercept", "p wind"]
    assert len(set(points(both)[:, 1])) == 4


def test_species_come_in_order_and_a_boundary_does_not_set_the_scale():
    rows = [[30, NAN, NAN], [1, 0.5, np.inf], [-1, -2, 0]]
    fits = {name: table_of([row], ["slope"]) for name, row in zip(AWKWARD, rows, strict=True)}
    ax = jo.plot.coefficients(fits)
    assert texts(ax.get_yticklabels()) == AWKWARD[::-1] and ax.get_xlim()[1] < 3
    assert points(ax)[:2, 0].tolist() == [-1, 1]
    assert points(ax, "no limits")[:, 1].tolist() == [2]
    assert points(ax, "beyond")[:, 1].tolist() == [1, 2]


def test_histories_keep_gaps_and_unsurveyed_seasons():
    frame = pd.DataFrame(
        [("a", 1, 1, 0), ("a", 1, 3, 0), ("a", 2, 1, NAN), ("a", 4, 1, 1), ("b", 1, 2, 2)],
        columns=["site", "season", "visit", "y"],
    )
    expected = np.array([[0, NAN, 0, NAN, NAN, 1], [NAN, 2, NAN, NAN, NAN, NAN]])
    ax = jo.plot.histories(long(frame))
    assert_array_equal(image(ax), expected)
    assert texts(ax.get_legend().texts) == ["0", "1", "2", "No visit"]
    assert texts(ax.get_xticklabels()) == list("1234")
    ax = jo.plot.histories(long(frame), sort=True)
    assert_array_equal(image(ax), expected[::-1])
    assert texts(ax.get_yticklabels()) == ["b", "a"]
    timed = grid(20, 1, 2).assign(visit=np.arange(40))
    assert image(jo.plot.histories(long(timed))).shape == (20, 2)


@pytest.mark.parametrize(("sites", "visits"), [(100_000, 2), (5, 4000)])
def test_large_histories_are_pooled(sites, visits):
    y = np.random.default_rng(0).normal(size=(sites, visits))
    drawn = image(jo.plot.histories(jo.Surveys.planned(sites, visits).with_response(y.ravel())))
    rows, columns = min(sites, 400), min(visits, 400)
    assert_allclose(drawn, y.reshape(rows, -1, columns, visits // columns).mean((1, 3)))


def test_weights(fit):
    ranking = jo.compare(dict.fromkeys(AWKWARD, fit)).assign(problems=["", "boundary", ""])
    ax = jo.plot.weights(ranking, most=2)
    assert_allclose([bar.get_width() for bar in ax.patches], 1 / 3)
    assert [bool(bar.get_hatch()) for bar in ax.patches] == [False, True, False]
    assert texts(ax.get_yticklabels()) == [*AWKWARD[:2], "1 more"]
    ax = jo.plot.weights(pd.DataFrame({"delta": [0, 5], "delta_se": [0, 2]}))
    assert ax.collections[0].get_segments()[1].tolist() == [[1, 1], [9, 1]]


def test_fit_checks(fit):
    test = jo.goodness_of_fit(fit, 10)
    ax = jo.plot.fit_check(test)
    assert sum(bar.get_height() for bar in ax.patches) == 10
    assert ax.lines[0].get_xdata()[0] == test.statistic
    expected, observed = jo.plot.misfits(test, 4).lines
    assert_allclose(
        np.c_[expected.get_xdata(), observed.get_xdata()], test.table[["expected", "observed"]][:4]
    )
    ax = jo.plot.fit_check(PredictiveCheck(9, 0, np.array([1.0, 1, 3])))
    assert [(bar.get_center()[0], bar.get_height()) for bar in ax.patches] == [
        (1, 2),
        (2, 0),
        (3, 1),
    ]
    assert ax.get_xlim()[1] > 9


def test_residuals():
    table = pd.DataFrame({"residual": np.arange(100)[::-1] / 100, "x": np.arange(100)})
    normal, ordered = jo.plot.residuals(table).lines[0].get_data()
    assert_allclose(ordered, table["residual"][::-1])
    assert normal[97] == pytest.approx(1.96, abs=1e-3)
    assert_allclose(
        points(jo.plot.residuals(table, "x")),
        table.groupby(table["x"] // 10).mean()[["x", "residual"]],
    )
    ax = jo.plot.residuals(table.assign(kind=np.repeat(AWKWARD[:2], 50)), "kind")
    assert_allclose(points(ax), [[0, 0.245], [1, 0.745]])


def test_richness():
    table = table_of([[5.5, 4, 8], [2.5, 2, 4]], ["a", "b"])
    ax = jo.plot.richness(table.assign(caught=[4, 2]))
    assert points(ax)[:, 1].tolist() == [2.5, 5.5] and list(ax.lines[-1].get_ydata()) == [2, 4]
    ax = jo.plot.richness(table.assign(site="s", season=[1, 2], reported=[4, 2]))
    assert texts(ax.get_xticklabels()) == ["s 2", "s 1"]
    assert [bar.get_height() for bar in jo.plot.richness([0.2, 0.8], 1).patches] == [0.2, 0.8]


def test_a_million_cells_make_a_raster_despite_gaps_and_rounding():
    rows, columns = np.divmod(np.arange(1_000_000), 1000)
    cells = pd.DataFrame(
        {"x": (columns / 120).round(4), "y": 30.0 * rows, "estimate": rows - 2.0 * columns}
    )
    cells.loc[3, "estimate"] = NAN
    ax = jo.plot.map(cells[columns != 7][::-1])
    assert_array_equal(image(ax).ravel(), cells["estimate"].where(columns != 7))
    assert_allclose(ax.images[-1].get_extent(), [-1 / 240, 999.5 / 120, -15, 29985], atol=1e-4)
    assert ax.images[0].get_array().mask[0, [3, 7]].tolist() == [False, True]  # grey, and blank


def test_scattered_places_are_points():
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(200, 3)), columns=["x", "lat", "residual"]
    )
    table["lat"] += 60
    ax = jo.plot.map(table, y="lat", label=AWKWARD[1])
    (drawn,) = ax.collections
    assert_allclose(np.c_[drawn.get_offsets(), drawn.get_array()], table)
    assert drawn.norm(0) == 0.5 and ax.get_aspect() == pytest.approx(2, rel=0.02)


def sensitivity_of(slopes):
    table = pd.DataFrame({"elasticity": slopes}, AWKWARD)
    return Sensitivity(AWKWARD[1], 1.0, table, {}, pd.Series(), [])


def test_tornado():
    ax = jo.plot.tornado(sensitivity_of([-0.5, 0.2, 0.1]), most=2)
    assert [bar.get_width() for bar in ax.patches] == [-0.5, 0.2, 0.5, -0.2]
    assert texts(ax.get_yticklabels()) == AWKWARD[:2] and ax.yaxis_inverted()


def test_traces(posterior):
    *chains, divergences = jo.plot.traces(posterior, "p", "wind").lines
    assert_allclose(np.ravel([each.get_ydata() for each in chains]), posterior.draws["p", "wind"])
    assert list(divergences.get_xdata()) == [30]
    lanes = [np.rint(line.get_ydata()) for line in jo.plot.traces(posterior).lines[:-1]]
    assert_array_equal(lanes, np.arange(7).repeat(200).reshape(14, 100))
    with pytest.raises(jo.InputError, match="no chains"):
        jo.plot.traces(replace(posterior, method="Laplace approximation"))


@pytest.mark.parametrize("name", jo.plot.__all__)
def test_every_figure_refuses_what_it_cannot_draw(name):
    for wrong in (None, "fit", pd.DataFrame({"a": [1]})):
        with pytest.raises(jo.InputError):
            getattr(jo.plot, name)(wrong, *(["p", "x"] if name == "effect" else []))
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda fit: jo.plot.coefficients(fit, "p", "wnd"), "Did you mean 'wind'"),
        (lambda fit: jo.plot.coefficients(dict.fromkeys(range(9), fit)), "choose one parameter"),
        (lambda fit: jo.plot.curve(fit.predict("gamma"), "season"), "one row for each x"),
        (lambda fit: jo.plot.map(fit.states()), "No column 'x'"),
        (lambda fit: jo.plot.map(fit.states().assign(x=1, y=2)), "one season"),
        (lambda fit: jo.plot.map(fit.predict("psi").assign(x=1, y=NAN)), "needs coordinates"),
        (lambda fit: jo.plot.weights(jo.compare([fit]), most=0), "at least 1"),
        (lambda _: jo.plot.tornado(sensitivity_of([NAN] * 3)), "no elasticities"),
        (lambda _: jo.plot.fit_check(PredictiveCheck(NAN, 0, np.ones(3))), "not a finite"),
        (
            lambda _: jo.plot.histories(long(grid(4, 1, 1).assign(of=[0, 1] * 2), species="of")),
            "one species",
        ),
    ],
)
def test_mistakes_get_plain_errors(fit, mistake, message):
    with pytest.raises(jo.InputError, match=message):
        mistake(fit)
