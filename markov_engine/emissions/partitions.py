"""Random partitions of consecutive real-valued events into states, for EM to start from."""

from dataclasses import replace

import numpy as np

from markov_engine.arrays import Indices, Matrix
from markov_engine.emissions.survey import EventSample

_WINDOW_LENGTHS = (3, 9, 27)
_GROUPING_COUNT = 4  # the ways that `EventSample.groups` takes in turn


def draw_partition(sample: EventSample, count: int, rng: np.random.Generator) -> Indices:
    """Return each event's group, by a random kind of feature and a random way of grouping."""
    features = replace(sample, values=_draw_features(sample.filled, rng))
    return features.groups(count, int(rng.integers(_GROUPING_COUNT)), rng)


def draw_split_merge(sample: EventSample, posteriors: Matrix, rng: np.random.Generator) -> Indices:
    """Return each event's state after a random move that EM can't make.

    One state's events go to their next most probable states, and it takes over part of another
    state's events. posteriors: (events, K).
    """
    removed, divided = rng.permutation(posteriors.shape[1])[:2]
    states = np.where(np.arange(posteriors.shape[1]) == removed, -1, posteriors).argmax(axis=1)
    weights = sample.weights * (states == divided)
    if not weights.any():
        return draw_partition(sample, posteriors.shape[1], rng)
    halves = draw_partition(replace(sample, weights=weights), 2, rng)
    return np.where((states == divided) & (halves == 1), removed, states)


def _draw_features(values: Matrix, rng: np.random.Generator) -> Matrix:
    """Return the values, their local level or spread, or the values beside the previous ones."""
    window = int(rng.choice(_WINDOW_LENGTHS))
    match rng.integers(6):
        case 0:
            return _compute_moving_average(values, window)
        case 1:
            return _compute_moving_average(np.abs(values - np.roll(values, 1, axis=0)), window)
        case 2:
            return np.hstack([values, np.roll(values, 1, axis=0)])
        case _:
            return values


def _compute_moving_average(values: Matrix, window: int) -> Matrix:
    padded = np.pad(values - values[0], ((window // 2 + 1, window // 2), (0, 0)), "edge")
    sums = padded.cumsum(axis=0)
    return (sums[window:] - sums[:-window]) / window
