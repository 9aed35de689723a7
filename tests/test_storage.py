import datetime
import json
import zipfile
from dataclasses import dataclass

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxocc as jo
from jaxocc.storage import files
from tests.support import ROOT, grid, long, simulated

MODEL = jo.Occupancy(
    jo.Dynamic("~ scale(x)", "~ snow"),
    jo.CallingIndex("~ bs(wind, df=3) + who", b3=0.2),
    jo.Mixture("p", share2=0.5),
)


@pytest.fixture(scope="module")
def fit():
    frame, order = simulated(fp=0.03), ["spring", "summer", "autumn", "winter"]
    frame = frame.assign(
        site=frame["site"].map("{:03d}".format),
        season=np.array(order)[frame["season"] - 1],
        who=pd.Categorical(
            np.resize(["=A1", "NA", "<b>", "é", "=A1"], len(frame)), ["é", "NA", "=A1", "<b>"]
        ),
        day=datetime.date(2020, 5, 1),
        moment=pd.Timestamp("2020-05-01 06:00", tz="Europe/Zurich"),
        band=pd.cut(frame["wind"], 3),
        small=np.float16(0.5),
        n=pd.array([1, None] * 720, "Int64"),
        mixed=[1, "one", np.nan] * 480,
        y=frame["y"] * np.where(frame["z"], np.resize([1, 2, 3, 1, 1], len(frame)), 1),
    ).set_axis(pd.MultiIndex.from_product([range(720), ["a", "b"]]))
    trials = frame[:40].assign(state=frame["z"][:40])
    snow = pd.DataFrame({"season": order, "snow": [0, 1, 5, 2.0]})
    return jo.fit(
        MODEL, long(frame, seasons=order, season_covariates=snow).with_trials(trials), starts=1
    )


def assert_same(loaded, original):
    assert loaded.model == original.model and str(loaded) == str(original)
    pd.testing.assert_frame_equal(loaded.surveys.frame, original.surveys.frame)
    for name in original.model.parameters:
        pd.testing.assert_frame_equal(
            loaded.predict(name), original.predict(name), check_exact=True
        )


def test_a_loaded_fit_is_the_same(fit, tmp_path):
    jo.save(fit, tmp_path / "fit")
    loaded = jo.load(tmp_path / "fit")
    assert_same(loaded, fit)
    pd.testing.assert_frame_equal(loaded.states(), fit.states(), check_exact=True)
    assert len(jo.compare([loaded, fit])) == 2 and [path.name for path in tmp_path.iterdir()] == [
        "fit"
    ]


def test_batches_keep_their_common_rows_and_hold_only_coefficients_and_data(tmp_path):
    frame = simulated()
    frame.loc[:9, "wind"] = np.nan
    plain = jo.Occupancy(jo.Dynamic(), jo.Detection())
    with pytest.warns(jo.DataWarning):
        fits = jo.fit_many({"plain": plain, "wind": plain.replace(p="~ wind")}, long(frame))
    fits["bootstrap"] = jo.bootstrap(fits["wind"], 20, "parametric")
    fits["plain"].states()
    jo.save(fits, tmp_path / "fits")
    for name, loaded in jo.load(tmp_path / "fits").items():
        assert_same(loaded, fits[name])
    unpacked = sum(member.file_size for member in zipfile.ZipFile(tmp_path / "fits").infolist())
    assert unpacked < 1.3 * fits["plain"].surveys.frame.memory_usage().sum() + 20_000


def test_catches_and_a_users_own_class(tmp_path):
    frame = pd.DataFrame(
        {
            "sample": [*range(30)] * 2,
            "species": ["a"] * 30 + ["b"] * 30,
            "count": np.arange(60) ** 2 % 7,
        }
    )
    fits = jo.fit_species(jo.ZeroInflated(k=np.inf), jo.Catches.from_long(frame, catchability=0.3))
    jo.save(fits, tmp_path / "fish")
    pd.testing.assert_frame_equal(jo.load(tmp_path / "fish").table(), fits.table())

    @dataclass(frozen=True)
    class Detection(jo.Detection):
        pass

    own = jo.fit(jo.Occupancy(jo.Dynamic(), Detection()), long(simulated()))
    jo.save(own, tmp_path / "own")
    with pytest.raises(jo.InputError, match=r"classes=\[Detection\]"):
        jo.load(tmp_path / "own")
    assert_same(jo.load(tmp_path / "own", [Detection]), own)


def test_the_version_1_file_still_opens():
    fit = jo.load(ROOT / "tests/fixtures/version1.jaxocc")["fit"]
    again = jo.fit(fit.model, long(jo.datasets.delaware_peepers(), "confirmed"))
    assert float(fit.likelihood(fit.coef["estimate"].to_numpy())) == pytest.approx(fit.loglik)
    np.testing.assert_allclose(
        fit.predict("p")[["estimate", "lower"]],
        again.predict("p")[["estimate", "lower"]],
        atol=1e-4,
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit"
    jo.save(
        jo.fit(jo.Occupancy(jo.Static("~ x"), jo.Detection()), long(simulated(seasons=1))), path
    )
    return path


def rewritten(saved, path, change):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(
                name, change(old.read(name).decode()) if name == files.MANIFEST else old.read(name)
            )
    return path


def test_a_formula_in_a_file_cannot_run_code(saved, tmp_path):
    formula = json.dumps(f"~ I(open('{tmp_path}/ran', 'w').write('x'))")
    with pytest.raises(jo.InputError, match="not available in formulas"):
        jo.load(rewritten(saved, tmp_path / "bad", lambda text: text.replace('"~ x"', formula)))
    assert not (tmp_path / "ran").exists()
    with pytest.raises(jo.InputError, match="damaged"):
        jo.load(
            rewritten(saved, tmp_path / "bad", lambda text: text.replace('"Static"', '"Popen"'))
        )


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    with pytest.raises(jo.InputError, match=r"version 2.*Upgrade"):
        jo.load(
            rewritten(
                saved, tmp_path / "new", lambda text: text.replace('"version": 1', '"version": 2')
            )
        )


@given(place=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_damage_is_reported_or_harmless(saved, place, cut):
    content, path = bytearray(saved.read_bytes()), saved.with_name("damaged")
    content[int(place * len(content))] ^= 0x55
    path.write_bytes(content[: int(place * len(content))] if cut else content)
    try:
        assert_same(jo.load(path), jo.load(saved))
    except jo.InputError as error:
        assert "damaged" in str(error) or "memory" in str(error)


def test_an_interrupted_save_keeps_the_old_file(saved, fit, monkeypatch):
    before = saved.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        jo.save(fit, saved)
    assert saved.read_bytes() == before and not list(saved.parent.glob(".*"))


def test_names_stay_text_in_spreadsheets_and_notebooks(fit, tmp_path):
    surveys = long(
        grid(2, 1, 2).assign(site=["=1+1", "=1+1", "<a&b>", "<a&b>"], **{"<i>": "<script>"})
    )
    states = jo.fit(jo.Occupancy(jo.Static(0.5), jo.Detection(0.5)), surveys).states()
    jo.export({"states": states, "coef": fit.coef}, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx")["states"]["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [("<a&b>", "s"), ("=1+1", "s")]
    assert "<script>" not in surveys._repr_html_() and "<i>" not in surveys._repr_html_()
    assert "T.&lt;b&gt;" in fit._repr_html_()
