"""Other libraries' recursions, each called in its fastest way with its input prepared beforehand.

Each gives a call to time and a function that brings its result to one form: the log-likelihood for
"score"; (K, V) emission counts for "E-step"; and else a row or a state for each event.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import markov_engine as me
from markov_engine.arrays import log

Race = tuple[Callable[[], Any], Callable[[Any], Any]]


def _one_at_a_time(work: str, data: me.Sequences, table: np.ndarray, each: Callable) -> Race:
    sequences = np.split(data.values.copy(), data.offsets[1:-1])
    return (
        lambda: [each(table.take(events, axis=0)) for events in sequences],
        sum if work == "score" else np.concatenate,
    )


def hmmlearn(work: str, model: me.HMM, data: me.Sequences) -> Race:
    """Its E-step with scaling, and else the compiled kernels that its methods call."""
    from hmmlearn import _hmmc

    start, transitions = model.start.copy(), model.transitions.copy()
    table = model.emission.probabilities.T.copy()
    if work == "E-step":
        peer = me.to_hmmlearn(model)
        peer.implementation = "scaling"
        values, lengths = data.values.astype(np.int64)[:, None], data.lengths
        return lambda: peer._do_estep(values, lengths), lambda found: found[0]["obs"]

    def smooth(seen: np.ndarray) -> np.ndarray:
        _, alpha, scales = _hmmc.forward_scaling(start, transitions, seen)
        gamma = alpha * _hmmc.backward_scaling(start, transitions, seen, scales)
        return gamma / gamma.sum(axis=1, keepdims=True)

    each = {
        "score": lambda seen: _hmmc.forward_scaling(start, transitions, seen)[0],
        "filter": lambda seen: _hmmc.forward_scaling(start, transitions, seen)[1],
        "smooth": smooth,
        "Viterbi": lambda seen: _hmmc.viterbi(start, transitions, seen)[1],
    }[work]
    return _one_at_a_time(work, data, log(table) if work == "Viterbi" else table, each)


def deeptime(work: str, model: me.HMM, data: me.Sequences) -> Race:
    """The compiled kernels that its estimator calls, on buffers made once."""
    from deeptime.markov.hmm._hmm_bindings import output_models, util

    start, transitions = model.start.copy(), model.transitions.copy()
    table = model.emission.probabilities.T.copy()
    alpha, beta, gamma = np.zeros((3, data.lengths.max(), model.states))
    sequences, pairs = np.split(data.values.copy(), data.offsets[1:-1]), np.zeros_like(transitions)

    def score(seen: np.ndarray) -> float:
        return util.forward(transitions, seen, start, alpha_out=alpha, T=len(seen))

    def filtered(seen: np.ndarray) -> np.ndarray:
        util.forward(transitions, seen, start, alpha_out=(own := np.empty_like(seen)), T=len(seen))
        return own

    def smooth(seen: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        score(seen)
        out = np.empty_like(seen) if out is None else out
        util.backward(transitions, seen, beta_out=beta, T=len(seen))
        util.state_probabilities(alpha, beta, gamma_out=out, T=len(seen))
        return out

    def e_step() -> np.ndarray:
        moves, emitted = np.zeros_like(transitions), np.zeros(table.T.shape)
        for events in sequences:
            smooth(seen := table.take(events, axis=0), gamma)
            util.transition_counts(alpha, beta, transitions, seen, counts_out=pairs, T=len(seen))
            output_models.discrete.update_p_out(events, gamma[: len(seen)], emitted)
            moves += pairs
        return emitted

    if work == "E-step":
        return e_step, np.asarray
    each = {"score": score, "filter": filtered, "smooth": smooth}
    each["Viterbi"] = lambda seen: util.viterbi(transitions, seen, start)
    return _one_at_a_time(work, data, table, each[work])


@cache
def _dynamax_step(work: str) -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import inference

    smoother = inference.hmm_two_filter_smoother
    one = {
        "score": lambda *given: inference.hmm_filter(*given).marginal_loglik,
        "filter": lambda *given: inference.hmm_filter(*given).filtered_probs,
        "smooth": lambda *given: smoother(*given).smoothed_probs,
        "Viterbi": inference.hmm_posterior_mode,
        "E-step": smoother,
    }[work]

    @partial(jax.jit, donate_argnames="emitted")
    def step(start: Any, transitions: Any, table: Any, events: Any, emitted: Any = None) -> Any:
        found = jax.vmap(lambda each: one(start, transitions, table[each]))(events)
        if work != "E-step":
            return found
        emitted = emitted.at[events].add(found.smoothed_probs)
        return emitted, found.marginal_loglik.sum(), found.trans_probs.sum(axis=0)

    return step


def dynamax(work: str, model: me.HMM, data: me.Sequences) -> Race:
    """Compiled beforehand and vectorised over sequences.

    It needs equal lengths, so ragged sequences are grouped by powers of two and padded with nulls.
    """
    import jax

    step, null = _dynamax_step(work), len(model.symbols)
    table = np.vstack([np.log(model.emission.probabilities.T), np.zeros(model.states)])
    given = [jax.numpy.asarray(each) for each in (model.start, model.transitions, table)]
    sequences, classes = np.split(data.values, data.offsets[1:-1]), np.ceil(np.log2(data.lengths))
    batches = []
    for each in np.unique(classes):
        members = np.flatnonzero(classes == each)
        padded = np.full((len(members), data.lengths[members].max()), null)
        for row, member in enumerate(members):
            padded[row, : len(sequences[member])] = sequences[member]
        # It keeps a K x K matrix for each sequence, which is quickest while they fit in the cache.
        parts = -(-len(members) * model.states**2 // 2**19) if work == "E-step" else 1
        batches += [jax.numpy.asarray(part) for part in np.array_split(padded, parts)]

    def run() -> Any:
        if work != "E-step":
            return jax.block_until_ready([step(*given, each) for each in batches])
        emitted = jax.numpy.zeros(table.shape)
        for each in batches:
            emitted, *_ = step(*given, each, emitted)
        return emitted.block_until_ready()

    def answer(results: Any) -> Any:
        if work == "E-step":
            return np.asarray(results)[:-1].T
        if work == "score":
            return sum(float(each.sum()) for each in results)
        rows = [row for each in results for row in np.asarray(each)]
        places = np.argsort(np.argsort(classes, kind="stable"))
        return np.concatenate([rows[at][:n] for at, n in zip(places, data.lengths, strict=True)])

    run()
    return run, answer


PEERS = {"hmmlearn": hmmlearn, "deeptime": deeptime, "dynamax": dynamax}
