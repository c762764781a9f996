import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from markov_pipelines.cli.main import run
from tests.streams import find_free_port, model_of


@pytest.fixture
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def markov(capfd, tmp_path, monkeypatch):
    """Runs the command line in this process, in a folder of its own, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        words = [
            word
            for each in arguments
            for word in (each.split() if isinstance(each, str) else [str(each)])
        ]
        outcome = Outcome(run(words), *capfd.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return call


@pytest.fixture
def model(tmp_path):
    model = model_of("hmm", np.random.default_rng(0))
    model.save(tmp_path / "m.markov")
    return model


@pytest.fixture
def free_port():
    return find_free_port()


@pytest.fixture
def start(tmp_path):
    """Starts the command line as a process of its own, which is killed when the test ends."""
    started = []

    def call(command):
        words = [sys.executable, "-m", "markov_pipelines", *command.split()]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(words, cwd=tmp_path, bufsize=0, **pipes))
        return started[-1]

    yield call
    for process in started:
        process.kill()
        process.wait()
