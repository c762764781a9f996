"""Which transitions an HMM may have."""

import re
from typing import Any

import numpy as np

from markov_engine.arrays import Mask
from markov_engine.emissions.emission import Guess
from markov_engine.errors import InputError, unknown
from markov_engine.probabilities import numbers

LEFT_TO_RIGHT = "left-to-right"
STRUCTURES = ("full", LEFT_TO_RIGHT)


def checked_structure(structure: Any) -> str | Mask:
    """Return a structure's name, or a (K, K) mask of the transitions that are allowed."""
    if isinstance(structure, str) and re.fullmatch(r"[01]+(,[01]+)*", structure):
        structure = [list(map(int, row)) for row in structure.split(",")]
    if isinstance(structure, str):
        if structure not in STRUCTURES:
            raise InputError(unknown("structure", structure, STRUCTURES))
        return structure
    mask = numbers("structure", structure, 2)
    if mask.shape[0] != mask.shape[1] or not np.isin(mask, (0, 1)).all():
        raise InputError("structure must be a square matrix of 0 and 1, or of False and True")
    for row in np.flatnonzero(~mask.any(axis=1))[:1]:
        raise InputError(f"structure: row {row} allows no transition; let the state stay")
    return mask > 0


def allowed_by(structure: str | Mask, states: int) -> Mask:
    if not isinstance(structure, str):
        if len(structure) != states:
            raise InputError(f"the structure has {len(structure)} rows, for {states} states")
        return structure
    if structure == LEFT_TO_RIGHT:
        return np.eye(states, dtype=bool) | np.eye(states, k=1, dtype=bool)
    return np.ones((states, states), bool)


def is_ordered(allowed: Mask) -> bool:
    """Tell whether states can only be passed through from first to last."""
    return len(allowed) > 1 and not np.tril(allowed, -1).any()


def constrained(guess: Guess, structure: str | Mask, length: float | None = None) -> Guess:
    """Return a start without what is forbidden. Ordered states share a usual `length`."""
    start, allowed = guess.start, allowed_by(structure, len(guess.start))
    if allowed.all():
        return guess
    transitions = guess.transitions * allowed
    if length is not None and is_ordered(allowed):
        stay = max(length / len(start) - 1, 1)
        transitions = np.where(np.eye(len(start)), stay, 1.0) * allowed
    if isinstance(structure, str):
        start = np.eye(len(start))[0]
    for row in np.flatnonzero(~transitions.any(axis=1))[:1]:
        raise InputError(f"the structure forbids all of the initial model's moves from state {row}")
    return Guess(start, transitions / transitions.sum(axis=1, keepdims=True), guess.emission)
