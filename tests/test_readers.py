"""Files as people save them. All data written here are made up."""

import contextlib

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxocc as jo
from jaxocc.data.readers import files
from jaxocc.data.wide import SOURCE
from tests.support import ROOT, long, shared

FILES = ROOT / "tests" / "fixtures" / "files"
SITES = ["007", "1.1", "1.10", "B2", "NA", "Río Sur"]


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def assert_same(surveys, expected):
    assert list(surveys.sites) == list(expected.sites)
    np.testing.assert_array_equal(surveys.cells, expected.cells)
    np.testing.assert_array_equal(surveys.y, expected.y)
    for name in {"elev", "wind", "habitat"} & set(surveys.frame):
        assert surveys.frame[name].tolist() == expected.frame[name].tolist()


@pytest.fixture(scope="module")
def expected():
    return long(pd.read_csv(FILES / "long.csv", dtype={"site": str}, keep_default_na=False))


@pytest.mark.parametrize(
    ("name", "seasons", "deviance"),
    [
        ("owl.inp", 5, 1355.315),
        ("owl.pao", None, 1355.315),
        ("owl.csv", None, 1355.315),
        ("owl.csv", 5, 1355.315),
        ("skink.pao", 5, 1767.016),
        ("weta.inp", None, 261.787),
        ("weta.pao", None, 261.787),
        ("salamander.inp", None, 161.759),
        ("salamander.pao", 1, 161.759),
        ("salamander.xls", None, 161.759),
    ],
)
def test_field_files_give_the_published_likelihood(name, seasons, deviance):
    surveys = jo.read_surveys(shared(f"data/field_files/{name}"), seasons=seasons)
    state = jo.Dynamic() if len(surveys.seasons) > 1 else jo.Static()
    fit = jo.fit(jo.Occupancy(state, jo.Detection()), surveys)
    assert -2 * fit.loglik == pytest.approx(deviance, abs=1e-3)


def test_crossbill_codes_need_seasons_and_keep_their_order():
    with pytest.raises(jo.InputError, match="seasons="):
        jo.read_surveys(shared("data/crossbill.csv"))
    surveys = jo.read_surveys(shared("data/crossbill.csv"), range(1999, 2008))
    reference = long(pd.read_csv(shared("reference/surveys/crossbill.csv")))
    for name in ("y", "date", "ele", "season"):
        np.testing.assert_array_equal(surveys.frame[name], reference.frame[name])


@pytest.mark.parametrize(
    ("name", "options", "covariates"),
    [
        ("long.csv", {}, "elev, habitat, wind"),
        ("wide.csv", {}, "elev, habitat, wind"),
        ("wide.xlsx", {"sheet": "Simulated"}, "elev, habitat, wind"),
        ("two_headers.csv", {}, "none"),
        ("surveys.inp", {"seasons": 2, "covariates": ["elev"]}, "elev"),
        ("surveys.pao", {}, "elev, wind"),
    ],
)
def test_every_format_gives_the_same_surveys(name, options, covariates, expected):
    surveys = jo.read_surveys(FILES / name, **options)
    assert_same(surveys, expected)
    assert list(surveys.sites) == SITES
    assert (
        ", ".join(surveys.frame.columns.difference([*surveys.names, SOURCE], sort=False)) or "none"
    ) == covariates


def resave(table, rng):
    """The table in a random mix of spellings that mean the same."""
    separator = rng.choice([",", ";", "\t"])
    mark, pad = rng.choice(["", "NA", "-", ".", "na"]), rng.choice(["", " "])
    table = table.replace("", mark)
    if separator != "," and rng.random() < 0.5:
        for name in table.filter(regex="elev|wind"):
            table[name] = table[name].str.replace(".", ",")
    rows = [list(map(rng.choice([str.upper, str.title, str]), table)), *table.to_numpy().tolist()]
    margin, tail = [""] * rng.integers(2), [""] * rng.integers(3)
    lines = [separator.join([*margin, *(pad + cell + pad for cell in row), *tail]) for row in rows]
    for _ in range(rng.integers(3)):
        lines.insert(rng.integers(len(lines) + 1), rng.choice(["", separator * 2]))
    title = [[], ["Frogs, simulated", ""], [f"Exported:{separator}2024-01-05"]][rng.integers(3)]
    return rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n", "\r"]).join(title + lines)


@pytest.mark.parametrize("name", ["long.csv", "wide.csv"])
def test_any_way_of_saving_reads_the_same(name, write, expected):
    table = pd.read_csv(FILES / name, dtype=str, keep_default_na=False)
    for seed in range(40):
        surveys = jo.read_surveys(write(resave(table, np.random.default_rng(seed))))
        assert_same(surveys, expected)
        for column in ("elev", "wind"):
            values = surveys.frame.rename(columns=str.lower)[column]
            np.testing.assert_array_equal(values, expected.frame[column])


@pytest.mark.parametrize("seed", range(15))
def test_random_histories_survive_every_layout(seed, write):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, rng.integers(2, 4)).tolist()
    y = rng.choice(["0", "1", "."], (rng.integers(3, 12), sum(sizes)), p=[0.5, 0.4, 0.1])
    rows = [f"{k + 1}," + ",".join(row) for k, row in enumerate(y)]
    band = "," + "".join(f"{2000 + t}" + "," * size for t, size in enumerate(sizes))
    visits = "plot," + ",".join(str(v + 1) for size in sizes for v in range(size))
    pao = [f"{len(y)} {sum(sizes)}", *map(" ".join, y), "0", "0", ",".join(map(str, sizes))]
    for lines, name, seasons in [
        (["A title", "", band, visits, *rows], "band.csv", None),
        (rows, "bare.csv", dict(enumerate(sizes))),
        (list(map("\t".join, y)), "bare.tsv", dict(enumerate(sizes))),
        (["".join(row) + " 1;" for row in y], "a.INP", sizes),
        (pao, "a.pao", None),
    ]:
        surveys = jo.read_surveys(write("\n".join(lines), name), seasons)
        np.testing.assert_array_equal(surveys.y, np.where(y == ".", "nan", y).astype(float).ravel())
        assert np.bincount(surveys.cells).tolist() == sizes * len(y)


@pytest.mark.parametrize(
    ("text", "options", "y", "seasons"),
    [
        (
            "site,y2,grazed,y10,y1,y3,y4,y5,y6,y7,y8,y9\na,0,1,1,1,0,0,0,0,0,0,0",
            {},
            "1000000001",
            [1],
        ),
        ("site,x,y,visit1,visit2\na,3,1,0,1", {}, "01", [1]),
        ("site,visit1,visit2,frog1,frog2\na,120,140,0,1", {"y": "frog"}, "01", [1]),
        ("site,obs1,obs2,det1,det2\na,1,1,0,1", {}, "01", [1]),
        ("site,2024-05-01,2024-05-09,elev\na,0,1,5", {}, "01", [1]),
        ("Patch,y1,y2,Year\na,0,1,2020\na,1,1,2022", {}, "0111", [2020, 2022]),
        ("Patch,y1,y2,Year\na,0,1,2020\nb,1,1,2022", {}, "0111", [1]),
        ("site,y1,y2,y3\na,0,1,1", {"seasons": {"wet": 1, "dry": 2}}, "011", ["wet", "dry"]),
        ("site,y1.1,y1.2,y2.1\na,0,1,1", {"seasons": [2001, 2002]}, "011", [2001, 2002]),
        (
            ",wet,,dry,\nsite,1,2,1,2\na,0,1,1,1",
            {"seasons": ["wet", "dry"]},
            "0111",
            ["wet", "dry"],
        ),
        ("site,2001,2001,2002,2002\n,1.0,2.0,1.0,2.0\na,0,1,1,1", {}, "0111", [2001, 2002]),
        ("site,visit,y\na,2,1\na,1,0", {"seasons": 2}, "01", [1, 2]),
        ("Site,Season,Y\na,dry,1\na,wet,0", {"seasons": ["wet", "dry"]}, "01", ["wet", "dry"]),
        ("site,visit,y,v1,v2\na,1,1,0,0\na,2,0,1,1", {}, "10", [1]),
        ("site,visit,y,v1,v2\na,1,1,0,0\nb,1,0,1,1", {}, "10", [1]),
        ("pond,frog\na,1\na,0", {"site": "Pond", "y": "FROG"}, "10", [1]),
        ("a,1,2\nb,2,2", {"header": 0, "y": ["column2", "column3"]}, "1222", [1]),
        ('"","y.1","y.2"\n"1",0,1\n"2",1,1', {}, "0111", [1]),
    ],
)
def test_layouts(text, options, y, seasons, write):
    surveys = jo.read_surveys(write(text), **options)
    assert surveys.y.tolist() == list(map(float, y)) and list(surveys.seasons) == seasons


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("site,may,june,grazed\na,0,1,1", {}, "Cannot tell.*y="),
        ("site,frog1,frog2,rain1,rain2\na,0,1,1,0", {}, "Cannot tell"),
        ("site,may,june,obs1,obs2\na,0,1,1,0", {}, "Cannot tell"),
        ("site,x,y,may,june\na,4,1,0,1", {}, "Cannot tell"),
        ("site,y1,y2,y3b\na,0,1,1", {}, "'y3b' may be a visit"),
        (",2019,,wet,\nsite,1,2,1,2\na,0,1,1,1", {}, "'wet-1' may be a visit"),
        ("0,1,250\n1,1,300", {}, "'column3' has 250 in row 1.*covariate"),
        ("y1,y2,grazed\n1,0,1,1\n2,0,1,0", {}, "Row 1 has fewer names"),
        ("a,1,2\nb,2,2", {}, "header=0"),
        ("Title\n\nsite,y1,y2\na,0,1\n\nb,x,1", {}, "'y1' has 'x' in row 6"),
        ("site,visit,y\na,1,0\n,2,1", {}, "'site' has no value in row 3"),
        ("site,visit,frog\na,1,0", {}, "Give `y=`"),
        ("site,y1,y2\na,0,1\nA,0,1", {}, "letter case.*match_case"),
        ("site,y1,y2\na,0,1\nTotal,0,1", {}, "row 3.*totals"),
        ("site,y1,y2\na,0,1\nb,0,1,1\nc,0,1\nd,1,1", {}, "row 3.*no name"),
        ("site,y\n" + "a,0\n" * 300 + "a,0,1,1", {}, "row 302"),
        ('site,y\na,0\n"b,1\nc,1', {}, "quotation mark"),
        ("site,y,y\na,0,1", {}, "Two columns"),
        ('site,y,elev\na,0,"1,250"', {}, "'elev' has '1,250' in row 2.*decimal="),
        ("site;y;elev\na;0;1.250", {}, "decimal="),
        ("site;y;elev;wind\na;0;1.250;0,5", {}, "decimal="),
        ("site,y1,y2,y3\na,0,1,1", {"seasons": 2}, "do not split evenly"),
        ("site,y1,y2,y3\na,0,1,1", {"seasons": 10**12}, "do not split evenly"),
        ("site,y1,y2,y3\na,0,1,1", {"seasons": {1: 2}}, "file has 3"),
        ("site,y1.1,y2.1\na,0,1", {"seasons": 1}, "has 2 seasons"),
        ("site,season,y\na,1,0\na,2,1", {"seasons": 5}, "`seasons` is 5"),
        ("site,y\na,0", {"groups": 2}, "does not apply"),
        ("site,y\n", {}, "no rows"),
        ("", {}, "no table"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_doubt_is_an_error_that_names_its_cause(text, options, message, write):
    with pytest.raises(jo.InputError, match=message):
        jo.read_surveys(write(text), **options)


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1.250", "2.000"], {"decimal": ","}, [1250, 2000]),
        (["1.250", "2.000"], {"decimal": "."}, [1.25, 2]),
        (["1.250", "1.250,5"], {}, [1250, 1250.5]),
        (["1\u00a0250,5", "\u22122,5"], {}, [1250.5, -2.5]),
        (["TRUE ", "false"], {}, [True, False]),
        (["Marsh", "marsh", "marsh "], {}, ["marsh"] * 3),
        (["Aa", "AA"], {"match_case": True}, ["Aa", "AA"]),
        (["Ri\u0301o", "Río"], {}, ["Río"] * 2),
    ],
)
def test_covariate_spellings(cells, options, values, write):
    text = "site;y;x\n" + "".join(f"a;0;{cell}\n" for cell in cells)
    assert jo.read_surveys(write(text), **options).frame["x"].tolist() == values


@pytest.mark.parametrize("name", ["007", "1.10", "NA", "1e3"])
def test_a_name_far_down_the_file_stays_as_typed(name, write):
    text = "site,y\n" + "".join(f"{k},0\n" for k in range(300))
    assert list(jo.read_surveys(write(text)).sites) == list(range(300))
    assert {name, "7"} <= set(jo.read_surveys(write(f"{text}{name},1")).sites)


def test_other_encodings_must_be_named(write):
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        path = write("site,y\nRío,1\n", encoding=encoding)
        with pytest.raises(jo.InputError, match="`encoding`"):
            jo.read_surveys(path)
        assert list(jo.read_surveys(path, encoding=encoding).sites) == ["Río"]


def test_workbooks(tmp_path, write):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the simulated data"])
    sheet = book.create_sheet("Data")
    for row in (["Frogs"], [], ["Site", "y1", "y2", "elev"], [7, 1, "-", 1.234]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(path := tmp_path / "book.xlsx")
    frame = jo.read_surveys(path, sheet=1).frame
    assert frame.loc[4, ["site", "elev"]].to_numpy().tolist() == [["007", 1.234]] * 2
    for file, sheet, message in [
        (path, 0, "Give its `sheet`"),
        (path, "data", "Did you mean 'Data'"),
        (write("site,y", "text.xlsx"), 0, "not a readable"),
        (write("site,y", "text.xls"), 0, "not a readable"),
        (tmp_path / "absent.csv", 0, "no file"),
    ]:
        with pytest.raises(jo.InputError, match=message):
            jo.read_surveys(file, sheet=sheet)


def test_inp_frequencies_and_groups(write):
    path = write("/* a */ 01 2 1 7.5;\n/* b; */ 1. 0 1 8.5;", "a.inp")
    with pytest.raises(jo.InputError, match="groups="):
        jo.read_surveys(path)
    sites = jo.read_surveys(path, groups=["wet", "dry"]).frame.drop_duplicates("site")
    assert sites["site"].tolist() == ["a #1", "a #2", "a #3", "b;"]
    assert sites["group"].tolist() == ["wet", "wet", "dry", "dry"]
    assert sites["cov1"].tolist() == [7.5, 7.5, 7.5, 8.5]
    one_each = jo.read_surveys(write("01 1 0; 11 0 1;", "a.inp"))
    assert one_each.frame["group"].tolist() == ["group 1"] * 2 + ["group 2"] * 2


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("01 1;\n01 1;\n011 1;", "a.inp", "row 3.*2 visits"),
        ("01 1;\n0x 1;", "a.inp", "'0x' in row 2"),
        ("01 1;\n01 -1;", "a.inp", "'frequency' has '-1' in row 2"),
        ("01 1;\n01 1;\n01 1\n01 1;", "a.inp", "row 3"),
        ("01 1;\n01 1", "a.inp", "semicolon"),
        ("01 1;\n/* 01 1;", "a.inp", "row 2 is never closed"),
        ("01 0;", "a.inp", "no rows"),
        ("01 1e30;", "a.inp", "past the limit"),
        ("1000000 1000000\n", "a.pao", "past the limit"),
        ("2 2\n0 1\n", "a.pao", "ends before"),
        ("2 2\n0 1\n0 1 1\n", "a.pao", "Row 3 should hold 2"),
        ("1 2\n0 1\n0 1\n", "a.pao", "Row 3 should hold the number"),
        ("1 2\n0 x\n", "a.pao", "'x' in row 2"),
        ("1 3\n0 1 1\n0\n0\n2\n", "a.pao", "row 5 do not add up"),
    ],
)
def test_damaged_histories(text, name, message, write):
    with pytest.raises(jo.InputError, match=message):
        jo.read_surveys(write(text, name))


@pytest.mark.parametrize("name", ["long.csv", "two_headers.csv", "surveys.inp", "surveys.pao"])
def test_random_damage_raises_only_input_errors(name, write):
    original, rng = (FILES / name).read_text("utf-8"), np.random.default_rng(0)
    for _ in range(50):
        place = rng.integers(len(original))
        text = (
            original[:place]
            + rng.choice(list(',;"\n\t0x.-'))
            + original[place + rng.integers(30) :]
        )
        with contextlib.suppress(jo.InputError):
            jo.read_surveys(write(text, name))


def test_a_huge_file_is_refused_unread(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(jo.InputError, match="past the limit"):
        jo.read_surveys(FILES / "long.csv")


def test_long_catches():
    chub = jo.read_catches(FILES / "catches.csv").of("creek chub")
    assert chub.frame["sample"].tolist() == ["007", "1.10", "B2", "NA"]
    assert chub.by_pass.tolist() == [[5, 2], [12, 3], [0, 0], [0, 0]]
    assert chub.area.tolist() == [120.5, 1480.25, 60.5, 95] and set(chub.q) == {0.4}


def test_wide_catches_with_a_file_of_samples(write):
    path = write("Reach;Chub;Dace\n01;3;\n02;0;2\n")
    with pytest.raises(jo.InputError, match="species="):
        jo.read_catches(path)
    samples = write("REACH;Area\n01;10,5\n02;20\n03;30\n", "samples.csv")
    catches = jo.read_catches(path, species=["Chub", "Dace"], samples=samples, catchability=0.3)
    assert catches.count.tolist() == [3, 0, 0, 0, 2, 0]
    assert catches.area.tolist() == [10.5, 20, 30] * 2


def test_catches_by_pass_with_an_empty_sample(write):
    text = "Sample,Species,Pass,Count\na,chub,1,4\na,chub,2,1\nb,NA,2,0\n"
    assert jo.read_catches(write(text)).by_pass.tolist() == [[4, 1], [0, 0]]
    with pytest.raises(jo.InputError, match="'Count' has -1 in row 5"):
        jo.read_catches(write(text + "c,chub,1,-1"))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_large_enough_to_be_read_in_parts(ending, tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(400_000)
    frame = pd.DataFrame(
        {
            "site": (rows // 4).astype(str),
            "visit": rows % 4,
            "y": 1.0 * rng.integers(2, size=len(rows)),
        }
    )
    frame["wind"] = rng.normal(size=len(rows)).round(3)
    frame["who"] = np.where(rows < 399_000, "Ann", "Émile")
    frame.loc[399_996:, ["site", "y"]] = "007", np.nan
    text = (
        "Simulated\n\n"
        + frame.to_csv(sep="\t", na_rep="-", index=False, lineterminator="\n")
        + "\n"
    )
    (tmp_path / "large.tsv").write_text(text, "utf-8-sig", newline=ending)
    read = jo.read_surveys(tmp_path / "large.tsv").frame.sort_index()
    assert read.index[0] == 4
    pd.testing.assert_frame_equal(
        read[list(frame)].astype({"site": str, "who": str}).set_axis(frame.index), frame
    )
