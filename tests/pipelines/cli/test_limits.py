"""Input past a limit is refused within a cap on memory and on processor time."""

import gzip
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

# One process makes all the refusals, since starting it takes longer than they do.
CAPPED = """
import resource, sys
import markov_pipelines.jobs.fitting
from markov_pipelines.cli.main import run
held = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (held + (1500 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for command in sys.argv[1:]:
    print(run(command.split()))
"""
REFUSALS = {
    "fit detector long.log.gz": "longer than 16,777,216 bytes",
    "fit chain long.csv.gz --key k": "over 16,777,216 bytes",
    "fit chain long.jsonl.gz --key k": "over 16,777,216 bytes",
    "fit chain deep.jsonl --key k --events e": "nested more than 100 deep",
    "fit hmm e.csv --key k --states 1000000": "4,096",
    "fit hmm e.csv --key k --states 2..999999999999": "4,096",
    "fit chain e.csv --key k --order 1000000000": "32",
    "merge bomb.markov bomb.markov": "past the limit",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is set through Linux's /proc")
def test_refusals_are_quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    endless = gzip.compress(b"x" * (16 << 20)) * 200
    for name, start in {"log": b"", "csv": b"k,e\na,b\na,", "jsonl": b'{"k": 1, "e": "'}.items():
        Path(f"long.{name}.gz").write_bytes(gzip.compress(start) + endless)
    Path("deep.jsonl").write_text('{"k": 1, "e": "a", "x": ' + "[" * 10**6 + "]" * 10**6 + "}\n")
    Path("e.csv").write_text("k,e\na,b\n")
    with zipfile.ZipFile("bomb.markov", "w") as archive:
        archive.writestr("model.json", "{}")
        archive.getinfo("model.json").file_size = 1 << 40
    commands = [f"{each} -o m.markov" for each in REFUSALS]
    done = subprocess.run([sys.executable, "-c", CAPPED, *commands], capture_output=True, text=True)
    assert done.stdout.split() == ["2"] * len(commands), done.stderr
    for line, message in zip(done.stderr.splitlines(), REFUSALS.values(), strict=True):
        assert message in line
    assert not os.path.exists("m.markov")
