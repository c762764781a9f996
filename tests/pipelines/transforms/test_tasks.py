import apache_beam as beam
import numpy as np
import pytest
from apache_beam.ml.inference.base import RunInference
from numpy.testing import assert_allclose

import markov_engine as me
from markov_pipelines import FitChain, FitClassifier, FitHMM, MarkovModelHandler, ToSequences
from tests.samples import random_lists

LISTS = random_lists(np.random.default_rng(0), 40, 3, 9, 1)
ROWS = [{"id": at, "events": each, "kind": at % 2} for at, each in enumerate(LISTS)]
DATA = me.Sequences.from_lists(LISTS, labels=np.arange(40) % 2)


@pytest.mark.parametrize(
    ("transform", "fit", "options"),
    [
        (FitChain, me.fit_chain, {"order": "0..2"}),
        (FitHMM, me.fit_hmm, {"states": "1,2", "emission": "poisson", "max_iterations": 3}),
        (FitClassifier, me.fit_classifier, {"states": 2, "max_iterations": 3}),
    ],
)
def test_unrolled_fits_equal_those_in_memory(compute, transform, fit, options):
    read = ToSequences(key="id", events="events", label="kind")
    (model,) = compute(lambda begin: begin | beam.Create(ROWS) | read | transform(**options))
    assert_allclose(model.score(DATA), fit(DATA, **options).score(DATA))


def test_run_inference_gives_each_sequences_row(compute, tmp_path):
    (model := me.fit_chain(DATA)).save(tmp_path / "m")
    handler = MarkovModelHandler(tmp_path / "m", "predict")
    results = compute(
        lambda begin: begin | beam.Create(LISTS) | RunInference(handler, inference_args={"top": 1})
    )
    assert len(results) == len(LISTS)
    for example, inference, _ in results:
        assert inference["next_events"] == [model.probabilities(example).argmax()]
