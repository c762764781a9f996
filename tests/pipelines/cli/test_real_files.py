"""Files as other programs save them give the clean file's result, in batch and in a stream."""

import csv
import gzip
import io
import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import markov_engine as me

NAMES = {"key": "user", "time": "ts", "events": "page", "gap": "30m"}
FLAGS = " ".join(f"--{name} {value}" for name, value in NAMES.items())
_RANDOM = np.random.default_rng(0)
TIMES = [datetime(2025, 3, 12, 11) + timedelta(minutes=13 * at) for at in range(90)]
USERS = _RANDOM.choice(["007", "7", "zoë"], 90).tolist()
PAGES = _RANDOM.choice(["NA", "café", "a,b", "x\ny"], 90).tolist()
TABLE = pa.table({"user": USERS, "ts": TIMES, "page": PAGES})


def text_of(times=TIMES, delimiter=",", header=("user", "ts", "page"), pages=PAGES):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter)
    writer.writerows([header, *zip(USERS, times, pages, strict=True)])
    return text.getvalue()


def dated(form):
    return text_of([each.strftime(form) for each in TIMES]).encode()


def sessions(rows):
    return sorted((each["key"], each["length"], round(each["log_likelihood"], 9)) for each in rows)


@pytest.fixture
def same_everywhere(markov):
    """Checks a fit, a score and a stream of some input against the clean table's."""
    clean = me.read(TABLE, **NAMES)
    (model := me.fit_chain(clean)).save("clean.markov")
    pq.write_table(TABLE, "clean.parquet")
    expected = sessions(markov("score clean.markov clean.parquet").rows)

    def check(path, *flags):
        markov(f"fit chain {path} {FLAGS} -o own.markov", *flags)
        np.testing.assert_allclose(me.load("own.markov").score(clean), model.score(clean))
        assert sessions(markov(f"score clean.markov {path}", *flags).rows) == expected
        streamed = markov(f"stream clean.markov {path} --emit sessions --lateness 2d", *flags)
        assert sessions(streamed.rows) == expected

    return check


def _form(form):
    return dated(form), Path("--time-format"), Path(form)


CSV = {
    "semicolons and a mark": (text_of(delimiter=";").encode("utf-8-sig"),),
    "tabs, a title, empty rows": (f"Visits, March\n\n{text_of(delimiter='\t')}\t\t\n\n".encode(),),
    "other names": (text_of(header=(" User", "TS ", "PAGE")).encode(),),
    "cp1252": (text_of().encode("cp1252"), "--encoding cp1252"),
    "utf-16": (text_of(delimiter="\t").encode("utf-16"), "--encoding utf-16"),
    "day first": (dated("%d/%m/%Y %H:%M"),),
    "day first, with points": (dated("%-d.%-m.%y %-H:%M:%S,000"), "--time-format day-first"),
    "month first, in twelve hours": (dated("%-m/%-d/%Y %-I:%M:%S %p"),),
    "year first, with UTC": (dated("%Y/%m/%d %H:%M:%S UTC"),),
    "a format": _form("%d %b %Y %H:%M:%S.%f"),
    "a format with points": _form("%d.%m.%y %I.%M.%S.%f %p"),
    "a title as wide as the table": (f"Report, March, all\n{text_of()}".encode(),),
    "a format of digits": _form("%Y%m%d%H%M"),
    "mixed offsets": (
        text_of(
            [f"{each + timedelta(hours=at % 2)}+0{at % 2}:00" for at, each in enumerate(TIMES)]
        ).encode(),
    ),
    **{
        f"epoch times 1{zeros}": (text_of([f"{each:%s}{zeros}" for each in TIMES]).encode(),)
        for zeros in ("", ",5", "000", "000000000")
    },
}


@pytest.mark.parametrize("form", CSV)
def test_csv(same_everywhere, form):
    data, *flags = CSV[form]
    Path("e.csv.gz").write_bytes(gzip.compress(data))
    same_everywhere("e.csv.gz", *flags)


def _spark(folder):
    pq.write_table(TABLE[:0], folder / "part-0.snappy.parquet")
    pq.write_table(TABLE, folder / "part-1.snappy.parquet", use_deprecated_int96_timestamps=True)
    for name in ("_SUCCESS", ".part-1.snappy.parquet.crc"):
        (folder / name).write_bytes(b"crc")


def _changing(folder):
    kinds = (pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string()))
    for at, kind in enumerate(kinds):
        part = TABLE[30 * at : 30 * at + 30]
        part = part.cast(pa.schema({"user": kind, "ts": pa.timestamp("us"), "page": kind}))
        pq.write_table(part.add_column(0, "new", [range(30)]) if at else part, folder / f"{at}.pq")


def _pandas(folder):
    frame = TABLE.to_pandas().astype({"page": "category"})
    frame.set_axis(pd.Index(range(0, 180, 2))).to_parquet(folder / "e.parquet")


def _polars(folder):
    pl.from_arrow(TABLE).with_columns(pl.col("page").cast(pl.Categorical)).write_parquet(
        folder / "e.parquet"
    )


@pytest.mark.parametrize("write", [_spark, _changing, _pandas, _polars])
def test_parquet(same_everywhere, tmp_path, write):
    (tmp_path / "in").mkdir()
    write(tmp_path / "in")
    same_everywhere("in")


@pytest.mark.parametrize("name", ["e.parquet", "e.jsonl"])
def test_nested_fields_are_columns(same_everywhere, name):
    rows = [
        {"who": {"id": user}, "event": {"at": {"ts": str(time)}, "page": page, "more": [1]}}
        for user, time, page in zip(USERS, TIMES, PAGES, strict=True)
    ]
    pq.write_table(pa.Table.from_pylist(rows), "e.parquet")
    Path("e.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    same_everywhere(name, "--key who.id --time event.at.ts --events event.page")


def test_a_field_in_a_list_of_structs_is_a_list(tmp_path):
    table = pa.table({"visit": [[{"page": "a", "n": 1}, {"page": "b", "n": 2}], None, [None]]})
    pq.write_table(table, tmp_path / "e.parquet")
    for source in (table, table.to_pandas(), tmp_path / "e.parquet"):
        assert me.read(source, events="visit.page").to_lists() == [["a", "b"], [], [None]]


def test_a_key_of_several_columns_never_joins_two_keys(markov):
    table = pa.table(
        {"a": ["x,y", "x", "x,y", "x"], "b": ["z", "y,z", "z", "1"], "e": list("pqrs")}
    )
    pq.write_table(table, "e.parquet")
    markov("fit chain e.parquet --key a,b -o m.markov")
    expected = {r"x\,y,z": 2, r"x,y\,z": 1, "x,1": 1}
    for command in ("score m.markov e.parquet", "stream m.markov e.parquet --emit sessions"):
        assert {row["key"]: row["length"] for row in markov(command).rows} == expected
    assert set(me.read(table, key=["a", "b"]).keys.to_pylist()) == set(expected)


def test_the_order_of_dates_comes_from_any_file_or_the_model_or_is_asked_for(markov):
    Path("a.csv").write_text("user,ts,page\nu,02/01/2025,a\nu,01/02/2025,b\n")
    Path("b.csv").write_text("user,ts,page\nv,13/01/2025,a\n")
    Path("c.csv").write_text("user,ts,page\nw,01/13/2025,a\n")
    flags = "--key user --time ts -o m.markov"
    assert "--time-format day-first" in markov(f"fit chain a.csv {flags}", status=2).err
    assert "c.csv" in markov(f"fit chain b.csv c.csv {flags}", status=2).err
    markov(f"fit chain a.csv b.csv {flags}")

    def start(words):
        return markov(f"score m.markov {words}").rows[0]["start_time"][:10]

    assert start("a.csv") == start("a.csv --time-format month-first") == "2025-01-02"
    assert start("c.csv") == "2025-01-13"
    assert start("a.csv --where ts>=2025-01-15") == "2025-02-01"
    read = me.read("a.csv", key="user", time="ts", time_format="month-first")
    assert (read.to_lists(), me.load("m.markov").columns.time_format) == ([["b", "a"]], "day-first")


def test_decimal_commas_are_read_unless_they_could_mark_thousands(tmp_path):
    def read(text):
        (tmp_path / "e.csv").write_text(text)
        data = me.read(tmp_path / "e.csv", key="k", events="x", weight="w", numbers=True)
        return data.values.ravel().tolist(), data.weights.tolist()

    assert read("k;x;w\na;1,250;0,5\na;-2,500;0,5\n") == ([1.25, -2.5], [0.5])
    assert read('k,x,w\na,"1,25","0,5"\na,"-2,500","0,5"\n') == ([1.25, -2.5], [0.5])
    for text in (
        'k,x,w\na,"1,250",1\na,999,1\n',
        "k;x;w\na;1.250;1\na;2,5;1\n",
        "k;x;w\na;1.250;1\na;950;1\n",
    ):
        with pytest.raises(me.InputError, match="decimals or thousands"):
            read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["e.csv", "e.jsonl"])
def test_undecodable_bytes_point_to_the_option(markov, name, encoding):
    Path("e.csv").write_text("user,page\na,café\n", encoding)
    Path("e.jsonl").write_text('{"user": "a", "page": "café"}\n', encoding)
    command = f"fit chain {name} --key user -o m.markov"
    assert "--encoding" in markov(command, status=2).err
    markov(command, "--encoding", encoding)
    assert list(me.load("m.markov").symbols) == ["café"]
    assert [
        row["event"] for row in markov(f"stream m.markov {name} --encoding {encoding}").rows
    ] == ["café"]


def test_a_bad_byte_in_a_log_stops_nothing(tmp_path):
    (log := tmp_path / "a.log").write_bytes(b"2025-03-01 09:00:00 k1 caf\xe9 \x81\n" * 3)
    for encoding in (None, "cp1252"):
        assert me.read(log, key_pattern=r"k\d", encoding=encoding).lengths.tolist() == [3]


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ([f"id-{at}" for at in range(200)], "--events"),
        (np.arange(200) % 150 / 8 + 0.01, "--emission"),
    ],
)
@pytest.mark.parametrize("model", ["chain", "hmm --states 2", "detector"])
def test_ids_and_measurements_are_not_fitted_as_symbols(markov, values, advice, model):
    pd.DataFrame({"user": np.arange(200) % 9, "x": values}).to_csv("e.csv", index=False)
    error = markov(f"fit {model} e.csv --key user -o m.markov", status=2).err
    assert 'e.csv: column "x"' in error
    assert advice in error


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ('u,1,a\nu,2,"b\nu,3,c\n', {}, "never closed"),
        ("u,25/03/14,a\n", {}, "order is in doubt"),
        ("u,31/02/2025,a\n", {"time_format": "%d/%m/%Y"}, "no time in the form"),
        ("u,03/04/25,a\n", {"time_format": "%d/%m/%Y"}, "no time in the form"),
        ("u,09:00 PST,a\n", {"time_format": "%H:%M %Z"}, "no time in the form"),
        ("u,28/02/2025,a\n", {"where": "ts>=15/03/2025"}, "such as 2025-03-01"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, rows, options, message):
    (tmp_path / "e.csv").write_text(f"user,ts,page\n{rows}")
    with pytest.raises(me.InputError, match=message):
        me.read(tmp_path / "e.csv", key="user", time="ts", **options)


def test_a_stream_holds_to_the_order_given_and_rejects_only_doubtful_rows(markov):
    me.fit_hmm([[1.0, 2.0, 4.0]], 1, "gaussian").save("m.markov")
    rows = ["03/04/2025;1,250", "03/13/2025;1,5", "04/04/2025;2.500", "05/04/2025;2,5"]
    Path("e.csv").write_text("\n".join(["ts;x", *rows]))
    done = markov("stream m.markov e.csv --time ts --events x --time-format day-first")
    assert [(row["time"][5:10], row["event"]) for row in done.rows] == [
        ("04-03", 1.25),
        ("04-05", 2.5),
    ]


def test_filters_read_local_numbers_and_dates(tmp_path):
    (tmp_path / "e.csv").write_text(
        "ts;n;e\n28/02/2025;10,5;a\n01/03/2025;1,5;b\n02/04/2025;NA;c\n"
    )
    for source in (tmp_path / "e.csv", pl.read_csv(tmp_path / "e.csv", separator=";")):
        for where, kept in {"n>2": "a", "n=1.5": "b", "ts>=2025-03-01": "bc"}.items():
            data = me.read(source, time="ts", events="e", one_sequence=True, where=where)
            assert data.to_lists() == [list(kept)]


def test_other_cells_and_fields_hide_no_named_column(tmp_path):
    (tmp_path / "e.csv").write_text("k,e\n" + "u,a|b|c|d\n" * 2)
    assert me.read(tmp_path / "e.csv", key="k").to_lists() == [["a|b|c|d"] * 2]
    (tmp_path / "e.csv").write_text("x\n1,5\n2,5\n")
    assert me.read(tmp_path / "e.csv", events="x", numbers=True).values.sum() == 4
    (tmp_path / "e.jsonl").write_text('{"e": {"p": "a", "v": 1}}\n{"e": {"p": "b", "v": "x"}}\n')
    assert me.read(tmp_path / "e.jsonl", events="e.p", one_sequence=True).to_lists() == [["a", "b"]]


def test_chains_that_disagree_on_dates_merge_into_one_that_has_no_view():
    table = pa.table({"ts": ["03/04/2025"], "e": ["a"]})
    chains = [
        me.fit_chain(me.read(table, time="ts", time_format=f"{each}-first"))
        for each in ("day", "month")
    ]
    assert me.merge(*chains).columns.time_format is None


def test_labels_may_have_the_inputs_encoding_and_its_keys_columns(markov):
    rows = "".join(f"t,ü{at},{event}\n" for at in range(30) for event in "abc")
    Path("e.csv").write_text(f"ten,user,e\n{rows}", "cp1252")
    Path("l.csv").write_text(
        "ten,user,bad\n" + "".join(f"t,ü{at},{int(not at)}\n" for at in range(30)), "cp1252"
    )
    markov("fit detector e.csv --key ten,user --encoding cp1252 -o d.markov")
    assert markov("evaluate d.markov e.csv --labels l.csv --encoding cp1252").rows[0]["recall"] == 0


@pytest.mark.parametrize("rows", ["", "1,\n2,\n"])
def test_a_file_with_no_events_is_named(markov, tmp_path, rows):
    (tmp_path / "e.csv").write_text("u,e\n" + rows)
    said = markov("fit chain e.csv --key u --events e -o m", status=2).err
    assert 'e.csv: column "e" is empty' in said
