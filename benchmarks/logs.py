"""From raw log text to verdicts, beside Drain3 parsing the same lines."""

import gzip
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import markov_engine as me
from benchmarks.measuring import (
    PUBLIC_DATA,
    best_time,
    on_one_core,
    own_environment,
    print_header,
    print_row,
)
from markov_pipelines.jobs.demo_log import KEY_PATTERN, service_log

LINES = 2_000_000


def drain(log: Path) -> tuple[float, list[int]]:
    """Return Drain3's seconds, and each line's cluster. It can't be installed beside Beam."""
    call = [own_environment("drain3==0.9.11"), "-P", Path(__file__).with_name("drain_peer.py"), log]
    seconds, *clusters = subprocess.run(call, check=True, capture_output=True).stdout.split()
    return float(seconds), list(map(int, clusters))


def _generated(train: Path, test: Path) -> str:
    train.write_text("".join(service_log(20_000, 1).lines))
    test.write_text("".join(service_log(LINES // 7, 2, 0.01).lines[:LINES]))
    return KEY_PATTERN


def _hdfs(train: Path, test: Path) -> str:
    """Nine copies of the sample, each with its own blocks."""
    text = gzip.decompress((PUBLIC_DATA / "logs/hdfs/raw.log.gz").read_bytes())
    train.write_bytes(text)
    copies = (text.replace(b"blk_-", b"blk_").replace(b"blk_", b"blk_%d" % at) for at in range(9))
    test.write_bytes(b"".join(copies))
    return r"blk_-?\d+"


def verdicts() -> None:
    on_one_core()
    names = "Log", "Lines", "Drain3 parsing", "`me.read` and `detect`", "`markov detect`"
    print_header("Raw text to verdicts, one core: seconds, and times Drain3", *names)
    logs = {"Generated": _generated} | ({"HDFS": _hdfs} if PUBLIC_DATA.is_dir() else {})
    for name, write in logs.items():
        with tempfile.TemporaryDirectory() as folder:
            train, test, model = (Path(folder, each) for each in ("a.log", "b.log", "m"))
            read = partial(me.read, key_pattern=write(train, test))
            (detector := me.fit_detector(read(train))).save(model)
            theirs, clusters = drain(test)
            command = [Path(sys.executable).with_name("markov"), "detect", model, test]
            runs = (
                lambda read=read, test=test, detector=detector: detector.detect(read(test)),
                partial(
                    subprocess.run,
                    [*command, "-o", f"{folder}/v.parquet"],
                    check=True,
                    capture_output=True,
                ),
            )
            ours = [best_time(run, budget=12).seconds for run in runs]
            cells = (f"{each:.2f}, {theirs / each:.1f}x" for each in ours)
            print_row([name, f"{len(clusters):,}", f"{theirs:.1f}", *cells])
