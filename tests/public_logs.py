"""The public log data, for tests and benchmarks."""

import csv
import gzip
import re
from collections import Counter

import numpy as np
import pyarrow.parquet as pq

import markov_engine as me

SYSTEMS = (
    "Apache",
    "BGL",
    "HDFS",
    "Hadoop",
    "HealthApp",
    "Linux",
    "Mac",
    "OpenStack",
    "Proxifier",
    "Zookeeper",
)


def loghub(data, system, *, whole):
    """Return a system's lines, or just their messages, and their true templates."""
    truth = pq.read_table(data / f"logs/loghub/{system}.truth.parquet").to_pydict()
    text = gzip.decompress((data / f"logs/loghub/{system}.log.gz").read_bytes())
    lines = [line.decode(errors="replace") for line in text.splitlines()]
    return lines if whole else truth["content"], truth["template_id"]


def grouping_accuracy(found, truth):
    """Return the share of lines whose group is exactly their true group."""
    ours, theirs = Counter(found), Counter(truth)
    pairs = Counter(zip(found, truth, strict=True))
    return sum(n for (a, b), n in pairs.items() if ours[a] == n == theirs[b]) / len(truth)


def hdfs_halves(data, folder, seed, fault_share=0.0):
    """Write a log of half the normal blocks, with a share of faults, and a log of all the rest.

    Returns a detector fitted on the first, the sessions of the second, and which are faulty.
    """
    with open(data / "logs/hdfs/raw_labels.csv") as file:
        labels = {row["block"]: row["anomalous"] == "true" for row in csv.DictReader(file)}
    random, pattern = np.random.default_rng(seed), r"blk_-?\d+"
    normal, faulty = (
        random.permutation([k for k in labels if labels[k] == v]) for v in (False, True)
    )
    half = len(normal) // 2
    training = {*normal[:half], *faulty[: round(fault_share * half)]}
    with (
        gzip.open(data / "logs/hdfs/raw.log.gz", "rt") as lines,
        open(folder / "a.log", "w") as first,
        open(folder / "b.log", "w") as second,
    ):
        for line in lines:
            (first if re.search(pattern, line)[0] in training else second).write(line)
    detector = me.fit_detector(me.read(folder / "a.log", key_pattern=pattern))
    rest = me.read(folder / "b.log", key_pattern=pattern, gap=detector.columns.gap)
    return detector, rest, np.array([labels[key] for key in rest.keys.to_pylist()])
