import shutil
from pathlib import Path

import pytest

import markov_engine as me

CONFIGS = Path(__file__).parents[3] / "configs"
FIT = """
command = "fit chain"
input = "../events"
key = "user"
events = "page"
output = "m.markov"
"""


@pytest.mark.parametrize("name", sorted(each.name for each in CONFIGS.glob("*.toml")))
def test_each_config_runs_as_it_stands(markov, name):
    shutil.copytree(CONFIGS, "configs", ignore=shutil.ignore_patterns("out"))
    said = markov(f"run configs/{name}").err
    assert "Nothing was run" in said if "dataflow" in name else list(Path("configs/out").iterdir())


def test_a_config_gives_the_model_that_the_same_flags_give(markov, events):
    Path("jobs").mkdir()
    Path("jobs/fit.toml").write_text(
        FIT + 'order = 2\nend = true\ntime = "ts"\none-sequence = false\n'
    )
    markov("run jobs/fit.toml")
    markov("fit chain events --key user --events page --time ts --order 2 --end -o m.markov")
    assert Path("jobs/m.markov").read_bytes() == Path("m.markov").read_bytes()
    assert me.load("m.markov").order == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FIT + "ordr = 2", 'no key "ordr"; did you mean "order"'),
        (FIT + "order = 1.5", '"order" must be of type integer'),
        (FIT + 'end = "no"', '"end" must be of type boolean'),
        (FIT + "workers = 0", "workers"),
        (f'[[job]]\n{FIT}[[job]]\ncommand = "scor"', 'did you mean "score"'),
        ('command = "fit chain"\ninput = "x"', '"output" is missing'),
        ("order = 2", "say what to run"),
        ("order = ", "not a TOML file"),
    ],
)
def test_a_bad_config_is_refused_before_any_job_runs(markov, events, text, message):
    Path("jobs").mkdir()
    Path("jobs/fit.toml").write_text(text)
    assert message in markov("run jobs/fit.toml", status=2).err
    assert not Path("jobs/m.markov").exists()
