"""`markov demo`: the main commands, run on generated data."""

import shlex
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click

from markov_pipelines.cli.options import PATH

_COLUMNS = ("--key", "user", "--time", "ts", "--events", "page", "--gap", "30m")


@click.command()
@click.argument("folder", default="markov-demo", type=PATH)
@click.pass_context
def demo(context: click.Context, folder: str) -> None:
    """Fit, score and decode generated shop visits, then find the faults in a generated log.

    Everything is written to FOLDER, by default markov-demo.
    """
    import pyarrow.parquet as pq

    import markov_engine as me
    from markov_pipelines.cli.terminal import output_console, say, table
    from markov_pipelines.jobs.demo_data import write_visits

    def markov(*arguments: str | Path) -> None:
        words = list(map(str, arguments))
        say("")
        say(f"$ markov {shlex.join(words)}")
        context.find_root().command.main(words, "markov", standalone_mode=False, obj=context.obj)

    root = Path(folder)
    events, chain, hmm = root / "events", root / "chain.markov", root / "hmm.markov"
    scores, paths, mark = root / "scores.parquet", root / "states.parquet", root / ".markov-demo"
    written = events, chain, hmm, scores, paths, root / "logs"
    if not mark.exists() and any(each.exists() for each in written):
        raise me.InputError(
            f"{folder}: holds files that the demo would overwrite; name a new folder"
        )
    root.mkdir(parents=True, exist_ok=True)
    mark.touch()
    write_visits(events)
    say(f"Wrote a week of generated shop visits to {events}: a row an event, a folder a day.")
    markov("fit", "chain", events, *_COLUMNS, "--order", "2", "--end", "-o", chain)
    markov("show", chain, "--top", "4")
    markov("fit", "hmm", events, *_COLUMNS, "--states", "4", "-o", hmm)
    markov("show", hmm, "--top", "4")
    markov("score", hmm, events, "-o", scores)
    shown = ["key", "start_time", "length", "log_likelihood", "surprisal_per_event"]
    oddest = pq.read_table(scores, columns=shown).sort_by([("surprisal_per_event", "descending")])
    rows = (row.values() for row in oddest[:5].to_pylist())
    output_console().print("The most surprising visits:", table(shown, rows))
    markov("decode", hmm, events, "-o", paths)
    output_console().print("The decoded states, beside those that generated the events:")
    output_console().print(
        table(["decoded state", "true state", "events", "agree"], _agreement(events, paths))
    )
    _find_faults(markov, root / "logs")


def _find_faults(markov: Callable[..., None], folder: Path) -> None:
    import pyarrow.parquet as pq

    from markov_pipelines.cli.terminal import output_console, say, table
    from markov_pipelines.jobs.demo_log import KEY_PATTERN, service_log

    normal, faulty = folder / "yesterday.log", folder / "today.log"
    model, verdicts = folder / "orders.markov", folder / "verdicts.parquet"
    today = service_log(5000, day=2, fault_share=0.02)
    folder.mkdir(exist_ok=True)
    normal.write_text("".join(service_log(5000, day=1).lines))
    faulty.write_text("".join(today.lines))
    say("")
    say(f"Wrote two days of a generated service's log to {folder}. The second has faults planted.")
    markov("fit", "detector", normal, "--key-pattern", KEY_PATTERN, "-o", model)
    markov("detect", model, faulty, "-o", verdicts)
    flagged = {row["key"] for row in pq.read_table(verdicts).to_pylist() if row["outlier"]}
    planted = Counter(fault or "none" for fault in today.faults.values())
    found = Counter(today.faults[key] or "none" for key in flagged)
    rows = ((fault, count, found[fault]) for fault, count in planted.most_common())
    output_console().print("The verdicts, beside the faults that were planted:")
    output_console().print(table(["fault", "orders", "flagged"], rows))


def _agreement(events: Path, paths: Path) -> list[tuple[int, str, str, str]]:
    import numpy as np
    import pyarrow.parquet as pq

    import markov_engine as me

    truth = me.read(events, key="user", time="ts", events="state", gap="30m")
    decoded = pq.read_table(paths).sort_by([("key", "ascending"), ("start_time", "ascending")])
    states = decoded["states"].combine_chunks().flatten().to_numpy()
    rows = []
    for state in np.unique(states):
        counts = np.bincount(truth.values[states == state])
        name = truth.symbols[counts.argmax()].as_py()
        rows.append((int(state), name, f"{counts.sum():,}", f"{counts.max() / counts.sum():.1%}"))
    return rows
