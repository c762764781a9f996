"""Scoring each training session against the others, for the calibration."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Mask, Matrix, Vector
from markov_engine.chain.counts import GramCounts
from markov_engine.detect.held_out_templates import NOVEL_SYMBOL, HeldOutTemplates
from markov_engine.detect.profile import Profile
from markov_engine.detect.profile_fit import count_transitions, fit_profile
from markov_engine.detect.traces import ORDERS
from markov_engine.errors import InputError
from markov_engine.sequences import Sequences
from markov_engine.symbols import positions

FOLDS = 10
# An unseen or rare step is less probable under the final profile than under a fold's, by the ratio
# of their sizes for each level of backoff. A chain's score is the sum of two steps.
_SIZE_DRIFT = np.log(FOLDS / (FOLDS - 1))
_MARGINS = _SIZE_DRIFT * np.array([*(2 * (order + 1) for order in ORDERS), 0, 0, 1])


def score_held_out(
    data: Sequences, cuts: tuple[Mask, Mask], profile: Profile, other_counts: GramCounts | None
) -> tuple[Matrix, Vector]:
    """Return held-out scores (rows, parts) and their weights, given the final `profile`.

    A new session must not outscore an equal held-out one, or all its like would be flagged. So a
    held-out score is raised to at least its score under the final profile. If that is lower, the
    session has steps that few others have, and its score is raised by a margin instead.
    `other_counts` are those of the training sessions that are not in `data`.
    """
    cut_start, cut_end = cuts
    templates = HeldOutTemplates(data)
    scores, weights = [], []
    for held_out_weights in _assign_fold_weights(data):
        is_whole_weight = np.isclose(held_out_weights, data.weights)
        training_weights = np.where(is_whole_weight, 0.0, data.weights - held_out_weights)
        counts = count_transitions(data, training_weights, cut_start, cut_end)
        counts = counts + other_counts if other_counts else counts
        rows = np.flatnonzero(held_out_weights > 0)
        if len(rows) and len(counts.symbols) and training_weights.any():
            fold_profile = fit_profile(data, training_weights, ~(cut_start | cut_end), counts)
            held_out = templates.mark_novel_events(training_weights > 0).take(rows)
            held_out = _hide_symbols(held_out, fold_profile.vocabulary)
            final_scores = profile.score(held_out, cut_start[rows], cut_end[rows]).parts
            fold_scores = fold_profile.score(held_out, cut_start[rows], cut_end[rows]).parts
            margins = np.clip(fold_scores - final_scores, 0, _MARGINS)
            scores.append(np.maximum(fold_scores + margins, final_scores))
            weights.append(held_out_weights[rows])
    if not scores:
        raise InputError(
            "a detector needs at least two sessions, to judge each by the others; see "
            "--key-pattern, --key, --gap and --window"
        )
    return np.concatenate(scores), np.concatenate(weights)


def _hide_symbols(data: Sequences, vocabulary: pa.Array) -> Sequences:
    """Make the symbols outside a fold's `vocabulary` novel to the final profile too."""
    is_novel = positions(data.symbols, vocabulary, -1)[:-1] < 0
    if not is_novel.any():
        return data
    return data.rename_symbols(pc.if_else(is_novel, NOVEL_SYMBOL, data.symbols.cast(pa.string())))


def _assign_fold_weights(data: Sequences) -> Matrix:
    """Return (FOLDS, N). Copies of a sequence go to consecutive folds, as do units of a weight."""
    order = np.argsort(data.digests(), kind="stable")
    ends = np.empty(len(data))
    ends[order] = np.cumsum(data.weights[order])

    def distribute_weight(weight: Vector) -> Matrix:
        rounds, remainder = np.divmod(weight, FOLDS)
        return rounds + np.clip(remainder - np.arange(FOLDS)[:, None], 0, 1)

    return np.maximum(distribute_weight(ends) - distribute_weight(ends - data.weights), 0)
