"""How well the detector and the templates do, on generated and on public data."""

import tempfile
from pathlib import Path

import numpy as np

import markov_engine as me
from benchmarks.logs import drain
from benchmarks.measuring import PUBLIC_DATA, print_header, print_row
from markov_engine.detect.evaluation import agreement, evaluation, judged
from markov_pipelines.jobs.demo_log import KEY_PATTERN, service_log
from tests.clean_sources import SOURCES, measure_false_alarms
from tests.public_logs import SYSTEMS, grouping_accuracy, hdfs_halves, loghub
from tests.services import FAULTS, wanderer, workflow

_RATES, _FITS, _TRAINING = (0.01, 0.001), 10, 5000
_TRAINING_COUNTS = (50, 500, 5000, 50_000)
_SEED_COUNT = 20
_FRESH_COUNT = 50_000
_SIGNIFICANCE = 1e-4


def _share(detector: me.Detector, data: me.Sequences, rate: float) -> float:
    return float(detector.detect(data, rate)["outlier"].to_numpy().mean())


def generated() -> None:
    names = ["False alarms at 1%", "At 0.1%", *(f"Caught: {name}" for name in FAULTS)]
    print_header(f"Generated sessions, %: the mean of {_FITS} fits", "Source", *names)
    sources = {
        "A workflow": workflow,
        "A chain of 15": wanderer(11),
        "A chain of 40": wanderer(12, 40, 0.03),
    }
    for name, draw in sources.items():
        random, rows = np.random.default_rng(100), []
        fresh = [draw(random) for _ in range(50_000)]
        faulty = [
            me.Sequences.from_lists([fault(each, random) for each in fresh[:2000]])
            for fault in FAULTS.values()
        ]
        normal = me.Sequences.from_lists(fresh)
        for _ in range(_FITS):
            detector = me.fit_detector([draw(random) for _ in range(_TRAINING)])
            alarms = [_share(detector, normal, rate) for rate in _RATES]
            rows.append(alarms + [_share(detector, each, _RATES[-1]) for each in faulty])
        print_row([name, *(f"{each:.3g}" for each in 100 * np.mean(rows, axis=0))])
    _cut_logs()


def measure_each_fit() -> None:
    """Compare every fit's false alarms on clean data with the bound for a calibrated threshold."""
    print_header(
        f"Clean sessions: {_SEED_COUNT} fits at each of {_TRAINING_COUNTS} sessions",
        "Source",
        "Fits over the bound",
        "Highest ratio to the bound",
        "Mean % at 0.1%, from 5,000",
        "At 1%",
    )
    for name, draw_sessions in SOURCES.items():
        fresh = draw_sessions(np.random.default_rng(1000), _FRESH_COUNT)
        results = np.array(  # (training counts, seeds, rates, flagged count and bound)
            [
                [
                    measure_false_alarms(name, count, fresh, 1000 + seed, _SIGNIFICANCE)
                    for seed in range(_SEED_COUNT)
                ]
                for count in _TRAINING_COUNTS
            ]
        )
        ratios = (results[..., 0] / results[..., 1]).max(axis=2)
        percentages = 100 * results[_TRAINING_COUNTS.index(5000), ..., 0].mean(axis=0) / len(fresh)
        print_row(
            [
                name,
                f"{np.count_nonzero(ratios > 1)} of {ratios.size}",
                f"{ratios.max():.2f}",
                *(f"{percentage:.2g}" for percentage in percentages),
            ]
        )


def _cut_logs() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def read(lines: list[str]) -> me.Sequences:
            Path(folder, "a.log").write_text("".join(lines))
            return me.read(Path(folder, "a.log"), key_pattern=KEY_PATTERN)

        lines = service_log(30_000, 100).lines
        fits = [
            me.fit_detector(read(service_log(_TRAINING, day).lines[100:-100]))
            for day in range(_FITS)
        ]
        pieces = [read(lines[at : at + 1000]) for at in range(0, len(lines), 1000)]
        for name, parts in (("A log", [read(lines)]), ("The same, cut every 1,000 lines", pieces)):
            p_values = np.concatenate(
                [fit.detect(part)["p_value"] for fit in fits for part in parts]
            )
            print_row(
                [
                    name,
                    *(f"{100 * (p_values <= rate).mean():.3g}" for rate in _RATES),
                    *[""] * len(FAULTS),
                ]
            )


def public() -> None:
    if PUBLIC_DATA.is_dir():
        _sessions()
        _raw_text()
        _templates()


def _sessions() -> None:
    names = (
        "Precision",
        "Recall",
        "F1",
        "PR AUC",
        "False alarms",
        "F1: flag all",
        "Unseen event",
        "Length",
    )
    print_header("Public sessions, %", "Data", *names)
    for name in ("hdfs", "hadoop", "bgl"):
        folder, weight = PUBLIC_DATA / "logs" / name, "weight" if name == "hdfs" else None
        detector = me.fit_detector(me.read(folder / "train.parquet"))
        test = me.read(folder / "test.parquet", weight=weight, label="anomalous")
        ours, *baselines = evaluation(judged(detector, test, None), detector).to_pylist()
        figures = [*list(ours.values())[1:], *(each["f1"] for each in baselines)]
        print_row([name, *("" if each is None else f"{100 * each:.3g}" for each in figures)])


def _raw_text() -> None:
    print_header(
        "HDFS from raw text, %: 10 random halves",
        "Faults in training",
        "F1",
        "Least",
        "Most",
        "False alarms",
    )
    for share in (0.0, 0.01):
        results = []
        for seed in range(100, 110):
            with tempfile.TemporaryDirectory() as folder:
                detector, rest, faulty = hdfs_halves(PUBLIC_DATA, Path(folder), seed, share)
            verdicts = [detector.detect(rest)[name].to_numpy() for name in ("outlier", "score")]
            found = agreement(*verdicts, faulty, np.ones(len(rest)))
            results.append((100 * found["f1"], 100 * found["false_alarm_rate"]))
        scores, alarms = np.transpose(results)
        print_row(
            [
                f"{share:.0%}",
                *(
                    f"{each:.3g}"
                    for each in (scores.mean(), scores.min(), scores.max(), alarms.mean())
                ),
            ]
        )


def _templates() -> None:
    print_header(
        "Grouping accuracy on Loghub", "System", "Whole lines", "Drain3", "Messages", "Drain3"
    )
    rows = []
    for system in SYSTEMS:
        rows.append([])
        for whole in (True, False):
            lines, truth = loghub(PUBLIC_DATA, system, whole=whole)
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "a.log")).write_text("".join(f"{line}\n" for line in lines))
                data = me.read(path, one_sequence=True)
                ours = data.values[np.argsort(data.details["line"])]
                rows[-1] += [grouping_accuracy(each, truth) for each in (ours, drain(path)[1])]
        print_row([system, *(f"{each:.2f}" for each in rows[-1])])
    print_row(["Mean", *(f"{each:.2f}" for each in np.mean(rows, axis=0))])
