"""Generated sessions of a service, normal and with faults."""

import numpy as np


def workflow(random):
    """A request with optional stages, retries, a loop and one rare but normal branch."""
    events = ["accept", "auth"]
    while random.random() < 0.05:
        events += ["auth-retry", "auth"]
    events += ["cache-hit"] if random.random() < 0.4 else ["cache-miss", "query", "cache-fill"]
    for _ in range(random.geometric(0.5)):
        events += ["item", "price"]
    if random.random() < 0.004:
        events += ["audit-begin", "audit-end"]
    return [*events, "reserve", "charge", "notify", "reply"]


def wanderer(seed, symbols=15, end=0.06):
    """Return a function that draws from a random sparse chain, which may stop anywhere."""
    random = np.random.default_rng(seed)
    moves = np.zeros((symbols, symbols))
    for at, row in enumerate(moves):
        row[[(at + 1) % symbols, *random.choice(symbols, 2)]] = random.dirichlet([1, 1, 1]) + 0.01
    moves = np.cumsum(moves / moves.sum(axis=1, keepdims=True), axis=1)

    def draw(random):
        events = [0]
        for chance in random.random(random.geometric(end) + 3):
            events.append(int(np.searchsorted(moves[events[-1]], chance)))
        return [f"e{each}" for each in events]

    return draw


def reordered(events, random):
    while True:
        at = random.integers(max(len(events) - 3, 1))
        changed = [
            *events[:at],
            *random.permutation(events[at : at + 4]).tolist(),
            *events[at + 4 :],
        ]
        if changed != events or len(set(events)) == 1:
            return changed


def dropped(events, random):
    at = random.integers(len(events))
    return events[:at] + events[at + 1 :]


def repeated(events, random):
    at = random.integers(len(events))
    return events[: at + 1] + events[at:]


def inserted(events, random):
    at = random.integers(len(events) + 1)
    return [*events[:at], events[random.integers(len(events))], *events[at:]]


FAULTS = {each.__name__: each for each in (reordered, dropped, repeated, inserted)}
