"""Fill numba's cache by running a little of each job. The arguments are numbers of states."""

import sys
import tempfile
from pathlib import Path

import markov_engine as me
from markov_pipelines.jobs.demo_log import KEY_PATTERN, service_log

with tempfile.TemporaryDirectory() as folder:
    (log := Path(folder, "a.log")).write_text("".join(service_log(300, 0).lines))
    sessions, lines = me.read(log, key_pattern=KEY_PATTERN), log.read_text().splitlines()[:50]

readings = me.HMM([1], [[1]], me.Gaussian([[0, 0]], [[1, 1]])).sample(20, 20)
models: list[me.Model] = [me.fit_chain(sessions, 4), detector := me.fit_detector(sessions)]
detector.detect(sessions)
for states in map(int, sys.argv[1:]):
    models.append(hmm := me.fit_hmm(sessions, states, restarts=1, max_iterations=1))
    hmm.decode(sessions)
    me.fit_hmm(readings, states, "gaussian", restarts=1, max_iterations=1)
for model in models:
    model.score(sessions)
    (scorer := me.StreamScorer(model)).push_lines(lines)
    scorer.close()
