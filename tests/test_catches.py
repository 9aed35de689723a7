import numpy as np
import pandas as pd
import pytest

import jaxocc as jo


@pytest.fixture
def frame():
    rows = [
        ("a", "chub", 3, 100, 0.2, "north"),
        ("a", "dace", 1, 100, 0.4, "north"),
        ("b", "chub", 7, 250, 0.2, "north"),
        ("c", "pike", 2, 50, 0.6, "south"),
        ("d", None, 0, 80, None, "south"),
    ]
    return pd.DataFrame(rows, columns=["sample", "species", "count", "area", "q", "basin"])


def build(frame, **options):
    return jo.Catches.from_long(frame, **{"area": "area", "catchability": "q"} | options)


def test_no_row_is_a_zero_with_the_samples_area_and_the_species_q(frame):
    catches = build(frame.sample(frac=1, random_state=0))
    assert catches.count.tolist() == [3, 7, 0, 0, 1, 0, 0, 0, 0, 0, 2, 0]
    assert catches.area.tolist() == [100, 250, 50, 80] * 3
    assert catches.q.tolist() == [0.2] * 4 + [0.4] * 4 + [0.6] * 4
    assert catches.frame["basin"].tolist()[:2] == ["north"] * 2


def test_pools_by_region(frame):
    assert build(frame, region="basin").frame["sample"].tolist() == list("ababcd")
    pool = {"north": ["chub", "dace", "eel"], "south": ["pike"]}
    assert build(frame.drop(columns="q"), catchability=0.3, region="basin", pool=pool).of(
        "eel"
    ).count.tolist() == [0, 0]
    with pytest.raises(jo.InputError, match=r"'dace' in row 1.*not in the sample's pool"):
        build(frame, pool=["chub", "pike"])


def test_passes_as_rows_columns_or_wide_agree():
    columns = pd.DataFrame(
        {"sample": [1, 1, 2], "species": list("xyx"), "one": [4, 0, 2], "two": [1, 3, None]}
    )
    rows = columns.melt(["sample", "species"], value_name="count").dropna().query("count > 0")
    rows["pass"] = rows.pop("variable").map({"one": 1, "two": 2})
    wide = rows.pivot(index=["sample", "pass"], columns="species", values="count").reset_index()
    for catches in (
        jo.Catches.from_long(columns, ["one", "two"]),
        jo.Catches.from_long(
            rows.assign(made=3 - rows["sample"]), pass_number="pass", passes="made"
        ),
        jo.Catches.from_wide(wide, ["y", "x"], pass_number="pass"),
    ):
        np.testing.assert_array_equal(catches.by_pass, [[4, 1], [2, np.nan], [0, 3], [0, np.nan]])
        assert catches.passes.tolist() == [2, 1, 2, 1]


def test_catchability_by_species_and_gear(frame):
    samples = pd.DataFrame(
        {"sample": list("edcba"), "gear": ["net", "net", "net", "boat", "net"], "size": 10}
    )
    table = pd.MultiIndex.from_product(
        [["chub", "dace", "pike"], ["net", "boat"]], names=["species", "gear"]
    ).to_frame(index=False)
    table["q"] = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    options = {"area": "size", "samples": samples}
    records = frame[["sample", "species", "count"]]
    assert jo.Catches.from_long(records, catchability=table, **options).of("dace").q.tolist() == [
        0.3,
        0.4,
        0.3,
        0.3,
        0.3,
    ]
    with pytest.raises(jo.InputError, match="Species 'pike' in sample 'b' has no value"):
        jo.Catches.from_long(records, catchability=table[:-1], **options)


def test_a_catchability_that_cannot_be_known_is_not_invented(frame):
    frame.loc[2, "q"] = 0.3
    with pytest.raises(jo.InputError, match="Species 'chub' in sample 'c' has no value for 'q'"):
        build(frame)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("count", -1),
        ("count", 2.5),
        ("count", np.nan),
        ("count", "many"),
        ("q", 0),
        ("q", 1.5),
        ("area", 0),
        ("area", 99),
        ("species", "chub"),
        ("species", None),
        ("sample", None),
    ],
)
def test_bad_values_name_their_column_and_row(frame, column, value):
    frame = frame.astype({column: object})
    frame.loc[1, column] = value
    with pytest.raises(jo.InputError, match=f"Column '{column}' has .* in row 1"):
        build(frame.infer_objects())


def test_an_area_follows_its_sample_however_sparse_the_table():
    frame = pd.DataFrame(
        {"sample": ["a", "b"], "species": ["chub", "dace"], "count": 1, "area": [120, 95]}
    )
    assert jo.Catches.from_long(frame, area="area").area.tolist() == [120, 95] * 2


def test_an_empty_sample_had_as_many_passes_as_the_others_or_must_say():
    wide = pd.DataFrame({"sample": ["A", "B"], "species": "chub", "a": [3, 1], "b": [1, 0], "c": 0})
    samples = pd.DataFrame({"sample": list("ABC")})
    assert jo.Catches.from_long(wide, list("abc"), samples=samples).passes.tolist() == [3, 3, 3]
    with pytest.raises(jo.InputError, match=r"sample 'C' may have had passes"):
        jo.Catches.from_long(wide.assign(c=[0, None]), list("abc"), samples=samples)

    rows = pd.DataFrame({"sample": list("AAB"), "species": "chub", "n": [1, 3, 1], "count": 2})
    with pytest.raises(jo.InputError, match=r"sample 'B' may have had passes"):
        jo.Catches.from_long(rows, pass_number="n")
    assert jo.Catches.from_long(rows, pass_number="n", passes=3).passes.tolist() == [3, 3]
