import random
from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from markov_engine.logs.masked_lines import MaskedLines
from markov_engine.logs.masking import masked
from markov_engine.sums import total
from tests.public_logs import SYSTEMS, grouping_accuracy, loghub

NAMES = ["".join(each) for each in product("bdklm", "aeiou", ("n", "rt"))]


def learned(lines, shards=1):
    parts = (masked(pa.array(lines[at::shards])) for at in range(shards))
    return total(MaskedLines.of(part, np.zeros(len(part), np.uint64)) for part in parts).templates()


def matched(templates, lines):
    found = masked(pa.array(lines))
    return templates.match(found.dictionary).take(found.indices).to_pylist()


def mixed_log():
    lines = [f"Accepted key for user {name} from 10.0.0.{at}" for at, name in enumerate(NAMES)]
    lines += [f"Opened a ticket with {name} just now" for name in NAMES]
    lines += [f"Order {at} was {verb} in time" for at in range(20) for verb in ("paid", "sent")]
    lines += [f"Deleted {' '.join(['blk_7'] * count)}" for count in range(1, 9)]
    threads = ["main", "IPC handler 7", "timerQueue"]
    return [
        f"2025-03-03 09:00:{at % 60:02d} INFO [{threads[at % 3]}] app.Server: {line}"
        for at, line in enumerate(lines)
    ]


def test_variables_and_the_header_go_and_outcomes_stay_apart():
    assert learned(mixed_log()).texts == (
        "Accepted key for user <*> from <*>",
        "Deleted <*>",
        "Opened a ticket with <*> just now",
        "Order <*> was paid in time",
        "Order <*> was sent in time",
    )


@pytest.mark.parametrize("shards", [1, 3, 17])
def test_order_and_sharding_change_no_template(shards):
    lines = mixed_log()
    assert learned(random.Random(shards).sample(lines, len(lines)), shards) == learned(lines)


def test_frozen_templates_take_new_values_but_not_new_messages_or_faults():
    header = "2025-03-04 10:00:00 {} [other-1] app.Server: Opened a ticket with {}"
    lines = [("INFO", "zoe just now"), ("INFO", "failure just now"), ("ERROR", "zoe just now")]
    assert matched(learned(mixed_log()), [header.format(*each) for each in lines]) == [
        "Opened a ticket with <*> just now",
        "Opened a ticket with failure just now",
        "ERROR Opened a ticket with zoe just now",
    ]


def test_a_messages_own_first_word_is_not_taken_for_a_header():
    lines = [f"2025-03-03 09:00:00 INFO {word}: job 7" for word in ("Started", "Finished")]
    assert learned(lines).texts == ("Finished: job <*>", "Started: job <*>")


def test_a_long_line_is_cut_between_characters():
    (text,) = masked(pa.array(["x" + "日本" * 5000])).to_pylist()
    assert 1000 <= len(text.encode()) < 1004


@pytest.mark.parametrize(("whole", "least"), [(True, 0.70), (False, 0.85)])
def test_grouping_accuracy_on_loghub(shared_data, whole, least):
    samples = [loghub(shared_data, system, whole=whole) for system in SYSTEMS]
    scores = [grouping_accuracy(matched(learned(lines), lines), truth) for lines, truth in samples]
    assert sum(scores) / len(scores) >= least
