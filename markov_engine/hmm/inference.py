"""The recursions, as pure functions of the hidden chain and the evidence.

Each runs in scaled arithmetic, then redoes in logs just the sequences for which that wasn't exact.
A sequence that the model rules out has log-likelihood -inf, and rows of zeros for its posteriors.
"""

from dataclasses import dataclass

import numpy as np

from markov_engine.arrays import Codes, Indices, Matrix, Vector, frozen, log, spans
from markov_engine.hmm import logspace, viterbi
from markov_engine.hmm.backward import Tallies, blank_tallies, forward_backward, tallies_by_event
from markov_engine.hmm.blocks import BLOCK_ROWS, plan_blocks
from markov_engine.hmm.evidence import Dynamics, Evidence
from markov_engine.hmm.forward import (
    LEAST_SAFE_TRANSITION,
    LEAST_SAFE_VALUE,
    RESCALE_EVERY,
    blank_scales,
    forward,
)
from markov_engine.hmm.tiles import from_panels, unpadded

_NOTHING = np.empty(0)
_WRITTEN_AT_ONCE = 16  # more sequences' beliefs than this outrun the processor's prefetching


@dataclass(frozen=True)
class Posteriors:
    """Weighted sums of the posterior probabilities of states."""

    log_likelihoods: Vector  # (N,), not weighted
    start: Vector  # (K,)
    transitions: Matrix  # (K, K)
    occupancy: Matrix  # (R, K) by row of the table of likelihoods


@dataclass(frozen=True)
class Paths:
    states: Codes  # (events,)
    log_probabilities: Vector  # (N,) of each path together with its observations


def log_likelihoods(dynamics: Dynamics, evidence: Evidence) -> Vector:
    """Return (N,) each sequence's log-likelihood."""
    results = _unshifted(_scaled_forward(dynamics, evidence, _NOTHING), evidence)
    if len(doubtful := np.isnan(results).nonzero()[0]):
        part = evidence.take(doubtful)
        results[doubtful] = part.per_sequence(logspace.forward_in_logs(in_logs(dynamics, part))[1])
    return results


def filtered(dynamics: Dynamics, evidence: Evidence, out: Matrix | None = None) -> Matrix:
    """Return (events, K) the state's distribution at each event, given the events up to it."""
    out = _row_an_event(dynamics, evidence) if out is None else out
    if len(doubtful := np.isnan(_scaled_forward(dynamics, evidence, out.ravel())).nonzero()[0]):
        logs, _ = logspace.forward_in_logs(in_logs(dynamics, evidence.take(doubtful)))
        out[spans(evidence.offsets, doubtful)] = np.exp(logs)
    return out


def _row_an_event(dynamics: Dynamics, evidence: Evidence) -> Matrix:
    return np.empty((len(evidence.rows), len(dynamics.start)))


def posteriors(dynamics: Dynamics, evidence: Evidence, weights: Vector) -> Posteriors:
    """Run forward and backward, and add up the posteriors with each sequence's weight."""
    tiling = dynamics.tiling
    tallies = blank_tallies(tiling, evidence.table.count)
    sums = Posteriors(
        _unshifted(_scaled_both_ways(dynamics, evidence, weights, tallies), evidence),
        tallies.start[: tiling.states] * dynamics.start,
        from_panels(tiling, tallies.pairs) * dynamics.transitions,
        unpadded(tiling, tallies.occupancy),
    )
    if len(doubtful := np.isnan(sums.log_likelihoods).nonzero()[0]):
        _add_in_logs(dynamics, evidence, weights, doubtful, sums)
    return sums


def smoothed(dynamics: Dynamics, evidence: Evidence, out: Matrix | None = None) -> Matrix:
    """Return (events, K) the state's distribution at each event, given its whole sequence."""
    out = _row_an_event(dynamics, evidence) if out is None else out
    tallies = tallies_by_event(dynamics.tiling, out)
    results = _scaled_both_ways(dynamics, evidence, np.ones(len(evidence)), tallies)
    if len(doubtful := np.isnan(results).nonzero()[0]):
        part = evidence.take(doubtful)
        _, beliefs, _, betas = _both_ways_in_logs(in_logs(dynamics, part), part)
        out[spans(evidence.offsets, doubtful)] = np.exp(beliefs + betas)
    return out


def log_forward(dynamics: Dynamics, evidence: Evidence, out: Matrix) -> Matrix:
    """Return (events, K) log P(events up to t, state at t)."""
    beliefs, steps = logspace.forward_in_logs(in_logs(dynamics, evidence))
    return np.add(beliefs, logspace.running_sums(steps, evidence.offsets)[:, None], out=out)


def log_backward(dynamics: Dynamics, evidence: Evidence, out: Matrix | None = None) -> Matrix:
    """Return (events, K) log P(events after t | state at t)."""
    betas = logspace.backward_in_logs(in_logs(dynamics, evidence), np.zeros(len(evidence.rows)))
    if out is not None:
        out[:] = betas
    return betas


def viterbi_paths(dynamics: Dynamics, evidence: Evidence) -> Paths:
    """Return the most probable state path of each sequence. Ties go to the lower state."""
    paths = Paths(np.empty(len(evidence.rows), np.int32), np.zeros(len(evidence)))
    viterbi.viterbi(
        dynamics.tiling,
        dynamics.log_tiled,
        dynamics.log_arrivals,
        evidence.table.log_rows,
        plan_blocks(dynamics.tiling, evidence, keep_steps=True),
        paths.states,
        paths.log_probabilities,
    )
    return paths


def posterior_paths(dynamics: Dynamics, evidence: Evidence) -> Paths:
    """Return the most probable state at each event. As a path, they may be impossible."""
    states = smoothed(dynamics, evidence).argmax(axis=1).astype(np.int32)
    return Paths(states, path_scores(dynamics, evidence, states))


def path_scores(dynamics: Dynamics, evidence: Evidence, states: Codes) -> Vector:
    scores = np.zeros(len(evidence))
    viterbi.score_paths(*in_logs(dynamics, evidence), states, scores)
    return scores


def last_log_belief(dynamics: Dynamics, evidence: Evidence) -> tuple[Vector, float]:
    """Return a lone sequence's last filtered belief in logs, and its log-likelihood."""
    if not may_lose_states(dynamics):
        rows = _row_an_event(dynamics, evidence)
        (total,) = _unshifted(_scaled_forward(dynamics, evidence, rows.ravel()), evidence)
        if not np.isnan(total):
            return log(rows[-1]), float(total)
    beliefs, steps = logspace.forward_in_logs(in_logs(dynamics, evidence))
    return beliefs[-1], float(steps.sum())


def may_lose_states(dynamics: Dynamics) -> bool:
    """Tell whether a state that underflows could matter: not if every state feeds every other."""
    return dynamics.least_transition < LEAST_SAFE_TRANSITION


def _safe_value(dynamics: Dynamics, evidence: Evidence) -> float:
    """Return the least value that surely stays in range until the next rescaling, or 0 for any."""
    if not may_lose_states(dynamics):
        return 0.0
    fall = (dynamics.least_possible * evidence.table.least_possible) ** RESCALE_EVERY
    return LEAST_SAFE_VALUE / max(fall, 1e-300)


def _scaled_forward(dynamics: Dynamics, evidence: Evidence, beliefs: Vector) -> Vector:
    """Return log-likelihoods, with NaN where scaled arithmetic may not have been exact."""
    most = _WRITTEN_AT_ONCE if len(beliefs) else BLOCK_ROWS
    blocks = plan_blocks(dynamics.tiling, evidence, keep_steps=False, most=most)
    scales, results = blank_scales(_safe_value(dynamics, evidence), 0), np.zeros(len(evidence))
    forward(dynamics.tiling, dynamics.tiled, evidence.table.rows, blocks, scales, results, beliefs)
    return results


def _scaled_both_ways(
    dynamics: Dynamics, evidence: Evidence, weights: Vector, tallies: Tallies
) -> Vector:
    """Fill in `tallies` too, leaving out the sequences that get NaN."""
    blocks = plan_blocks(dynamics.tiling, evidence, keep_steps=True)
    scales = blank_scales(_safe_value(dynamics, evidence), blocks.capacity)
    given = dynamics.tiling, dynamics.tiled, dynamics.reverse, evidence.table.rows
    results = np.zeros(len(evidence))
    forward_backward(*given, blocks, scales, frozen(weights), results, tallies)
    return results


def _unshifted(results: Vector, evidence: Evidence) -> Vector:
    shifts = evidence.table.shifts
    return (
        results if shifts is None else results + evidence.per_sequence(shifts.take(evidence.rows))
    )


def in_logs(dynamics: Dynamics, evidence: Evidence) -> logspace.LogProblem:
    start, transitions = log(dynamics.start), log(dynamics.transitions)
    return logspace.LogProblem(
        start, transitions, evidence.table.logs, evidence.rows, evidence.offsets
    )


def _both_ways_in_logs(
    problem: logspace.LogProblem, evidence: Evidence
) -> tuple[Vector, Matrix, Vector, Matrix]:
    """Return the log-likelihoods, and then what `logspace.transitions_in_logs` takes."""
    beliefs, steps = logspace.forward_in_logs(problem)
    totals = evidence.per_sequence(steps)
    ruled_out = np.repeat(totals == -np.inf, evidence.lengths)
    beliefs[ruled_out], steps[ruled_out] = -np.inf, 0.0
    return totals, beliefs, steps, logspace.backward_in_logs(problem, steps)


def _add_in_logs(
    dynamics: Dynamics, evidence: Evidence, weights: Vector, chosen: Indices, sums: Posteriors
) -> None:
    part = evidence.take(chosen)
    problem = in_logs(dynamics, part)
    sums.log_likelihoods[chosen], beliefs, steps, betas = _both_ways_in_logs(problem, part)
    gammas = np.exp(beliefs + betas) * np.repeat(weights[chosen], part.lengths)[:, None]
    np.add.at(sums.occupancy, part.rows, gammas)
    sums.start[:] += gammas[part.offsets[:-1]].sum(axis=0)
    sums.transitions[:] += logspace.transitions_in_logs(
        problem, beliefs, steps, betas, weights[chosen]
    )
