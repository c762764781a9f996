"""Equivalent spellings of a symbol, key or label are one name."""

import json

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.detect.labels import are_faulty
from markov_engine.io import formats, plan
from markov_engine.io.json_records import JsonParser
from markov_engine.symbols import as_names, lookalikes

COMPOSED = "caf\u00e9"
DECOMPOSED = "cafe\u0301"
COLUMNS = {"key": "user", "events": "page"}
TRANSITIONS = [[0.9, 0.1], [0.4, 0.6]]


@pytest.fixture
def read_rows(tmp_path, monkeypatch):
    """Returns a function that reads CSV rows from `file_count` files, in many buckets."""
    monkeypatch.setattr(plan, "BATCH_EVENTS", 1)
    monkeypatch.setattr(formats, "BATCH_EVENTS", 1)

    def read(rows, file_count=1, header="user,page", **options):
        for index, part in enumerate(np.array_split(rows, file_count)):
            (tmp_path / f"{index}.csv").write_text("\n".join([header, *part, ""]))
        return me.read(tmp_path, **(COLUMNS | options))

    return read


def get_events_by_key(data):
    return dict(zip(data.keys.to_pylist(), data.to_lists(), strict=True))


def make_chain(symbols):
    return me.MarkovChain.from_matrix(TRANSITIONS, [1, 0], symbols)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (" a", "a"),
        ("a b\t", "a b"),
        ("\u00a0a", "a"),
        (DECOMPOSED, COMPOSED),
        ("\u1112\u1161\u11ab", "\ud55c"),
        (" ", " "),
        ("1.0", "1.0"),
        (None, None),
    ],
)
def test_as_names_normalizes_each_value_of_a_slice(value, expected):
    values = pa.array(["skipped", "first", value, "last"])[1:]

    assert as_names(values).to_pylist() == ["first", expected, "last"]


@pytest.mark.parametrize("file_count", [1, 2, 4])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            ["u,a", " u,a ", f"{DECOMPOSED},{COMPOSED}", f"{COMPOSED} ,{DECOMPOSED}"],
            {"u": ["a", "a"], COMPOSED: [COMPOSED, COMPOSED]},
        ),
        (["1,1", "-2,2", "1.0,1.0", "-2.0,"], {"1": ["1", "1"], "-2": ["2", None]}),
        (["7,7", "007,007", "7.0,7.0", "007,7"], {"7": ["7", "7"], "007": ["007", "7"]}),
        (
            ["1.0,1.0", "2.0,2.0", "1,1", "1.1,1.1"],
            {"1.0": ["1.0"], "2.0": ["2.0"], "1": ["1"], "1.1": ["1.1"]},
        ),
    ],
    ids=["text", "integers", "leading zeros", "versions"],
)
def test_read_merges_spellings_in_any_file_split(read_rows, rows, expected, file_count):
    assert get_events_by_key(read_rows(rows, file_count)) == expected


def test_read_treats_each_field_of_a_composite_key_as_a_column(read_rows):
    rows = ['"a,1.0",1.0,7.0,x', '"a,1.0",1.0,7,y', "b,1.1,8,z"]

    data = read_rows(rows, 3, "tenant,version,user,page", key="tenant,version,user")

    assert get_events_by_key(data) == {"a\\,1.0,1.0,7": ["x", "y"], "b,1.1,8": ["z"]}


def test_read_merges_spellings_of_labels(read_rows):
    data = read_rows(["u,a,1", "u,b, 1.0", "u,a,2.0"], 3, "user,page,state", label="state")

    assert me.fit_hmm(data).state_names.to_pylist() == ["1", "2"]


def test_read_ignores_unused_dictionary_entries():
    pages = pa.DictionaryArray.from_arrays([0, 1], ["1", "1.0", "unused"])

    assert me.read(pa.table({"page": pages})).to_lists() == [["1", "1"]]


def test_read_merges_spellings_of_log_keys(tmp_path):
    lines = [f"2025-03-03 09:00:00 INFO job=[{key}] started\n" for key in ("7", "7 ", "7.0")]
    (tmp_path / "app.log").write_text("".join(lines))

    assert me.read(tmp_path / "app.log", key_pattern=r"job=\[(.*)\]").keys.to_pylist() == ["7"]


def test_split_letters_keeps_spaces_and_composes_accents():
    data = me.read(pa.table({"text": [f" {DECOMPOSED} "]}), split="letters")

    assert data.to_lists() == [list(f" {COMPOSED} ")]


def test_from_lists_merges_spellings():
    data = me.Sequences.from_lists([["1", "2.0"], [" 1.0"]], ["x ", DECOMPOSED], None, ["3", "3.0"])

    assert get_events_by_key(data) == {"x": ["1", "2"], COMPOSED: ["1"]}
    assert data.labels.to_pylist() == ["3", "3"]


@pytest.mark.parametrize(
    ("symbols", "events"),
    [
        ([1, 2], ["1.0", "2.0"]),
        (["1", "2"], ["1.0", " 2"]),
        (["1.0", "2.0"], [1, 2]),
        (["1.0", "1.1"], ["1.0", "1.1"]),
        (["a", COMPOSED], ["a ", DECOMPOSED]),
        ([" a", DECOMPOSED], [" a", DECOMPOSED]),
        ([" a", DECOMPOSED], ["a", COMPOSED]),
    ],
)
def test_model_matches_equivalent_spellings_in_batch_and_stream(tmp_path, symbols, events):
    make_chain(symbols).save(tmp_path / "model.markov")
    model = me.load(tmp_path / "model.markov")
    table = pa.table({"user": ["u", "u "], "page": events})
    scorer = me.StreamScorer(model, **COLUMNS)

    scorer.push(table[:1])
    scorer.push(table[1:])

    expected = pytest.approx([np.log(0.1)])
    assert model.symbols == tuple(symbols)
    assert model.score([events]) == expected
    assert model.score(me.read(table, **COLUMNS)) == expected
    assert scorer.close().sessions["log_likelihood"].to_pylist() == expected


@pytest.mark.parametrize(
    ("symbols", "events"), [(["7", "8"], ["007", "8"]), (["1", "a"], ["1.0", "a"])]
)
def test_model_treats_other_spellings_as_novel(symbols, events):
    assert make_chain(symbols).score_table([events])["novel_events"].to_pylist() == [1]


def test_results_keep_versions_when_the_input_has_only_whole_ones():
    data = me.read(pa.table({"page": ["1.0", None]}))

    assert make_chain(["1.0", "1.1"]).impute(data)["events"].to_pylist() == [["1.0", "1.0"]]


def test_expected_counts_add_both_spellings_of_a_symbol():
    model = me.HMM([1], [[1]], me.Categorical([[0.5, 0.5]], [1, 2]))
    data = me.Sequences.from_arrow(pa.array([["1", "1.0", "2"]]))

    assert model.expected_counts(data).emission.tolist() == [[2, 1]]


@pytest.mark.parametrize("text", ["e\u0301e", "\u00e9e"])
def test_model_of_decomposed_letters_matches_its_text(text):
    data = me.read(pa.table({"text": [text]}), split="letters")

    assert make_chain(["e", "\u0301"]).score(data) == pytest.approx([np.log(0.1 * 0.4)])


@pytest.mark.parametrize("file_count", [1, 4])
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("user=7", ["a", "c"]),
        ("user=007", ["b"]),
        ("plan=1", ["a", "b"]),
        ("plan!=1", ["c", "d"]),
        (f"plan={DECOMPOSED}", ["c", "d"]),
    ],
)
def test_where_matches_equivalent_spellings(read_rows, where, expected, file_count):
    rows = ["7,a,1", "007,b,1.0", f" 7.0,c,{COMPOSED} ", f"8,d,{DECOMPOSED}"]

    data = read_rows(rows, file_count, "user,page,plan", where=where)

    assert sorted(page for pages in data.to_lists() for page in pages) == expected


def test_partition_filter_compares_a_models_key_by_spelling(tmp_path):
    for user in ("7", "007"):
        (tmp_path / f"user={user}").mkdir()
        (tmp_path / f"user={user}" / "0.csv").write_text("page\na\n")

    files = plan.plan_reading([tmp_path], me.Columns(where="user=7"), me.Columns(**COLUMNS)).files

    assert [file.partition for file in files] == [(("user", "7"),)]


def test_lookalikes_finds_twins_but_not_distinct_whitespace():
    assert lookalikes(pa.array([" ", "\t", COMPOSED, DECOMPOSED])) == [COMPOSED, DECOMPOSED]


def test_json_parser_reads_integral_floats_beside_integers_as_integers():
    records = pa.array([json.dumps({"user": user}) for user in (1, 1.0)])

    assert JsonParser(["user"]).parse(records).batch["user"].to_pylist() == [1, 1]


@pytest.mark.parametrize(("stored", "normalized"), [(" a", "a"), ("1.0", "1")])
def test_merge_adds_the_counts_of_equivalent_spellings(stored, normalized):
    stored_data = me.Sequences(np.int32([0]), [0, 1], pa.array([stored]), pa.array([0]), [1.0])

    merged = me.merge(me.fit_chain(stored_data), me.fit_chain([[normalized]]))

    assert merged.symbols == (normalized,)
    assert merged.counts.unigrams.tolist() == [2]


def test_fault_labels_may_be_written_as_floats():
    assert are_faulty(pa.array(["1.0", " 0.0"])).tolist() == [True, False]
