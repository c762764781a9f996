"""Each folder holds what a release wrote, and what that release then made of more events."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

import markov_engine as me
from tests.streams import gathered


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("*/*.markov")), ids=lambda path: path.stem
)
def test_a_released_model_and_its_stream_go_on_as_they_did(path):
    expected = json.loads(path.with_name("expected.json").read_text())
    times = pa.array(expected["rest"]["ts"], pa.timestamp("us"))
    scorer = me.StreamScorer.restore(me.load(path), path.with_suffix(".snapshot").read_bytes())
    outputs = scorer.push(pa.table(expected["rest"] | {"ts": times})), scorer.close()
    for name, values in expected["sessions"][path.stem].items():
        assert gathered(outputs, "sessions")[name].to_pylist() == pytest.approx(values, rel=1e-10)
