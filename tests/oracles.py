"""Slow, plain definitions to test against. They share no code with the engine."""

import math
from collections import Counter, defaultdict
from itertools import product

import numpy as np
from hmmlearn.hmm import CategoricalHMM

START, END = "<s>", "</s>"


def path_probabilities(model, sequence):
    """Return every state path's probability together with the sequence."""
    emitted = model.emission.probabilities
    result = {}
    for path in product(range(model.states), repeat=len(sequence)):
        probability = 1.0
        for t, (state, event) in enumerate(zip(path, sequence, strict=True)):
            probability *= model.transitions[path[t - 1], state] if t else model.start[state]
            probability *= 1.0 if event is None else emitted[state, model.symbols.index(event)]
        result[path] = probability
    return result


def state_posteriors(model, sequence):
    paths = path_probabilities(model, sequence)
    result = np.zeros((len(sequence), model.states))
    for path, probability in paths.items():
        result[range(len(path)), path] += probability
    return result / sum(paths.values())


def hmmlearn_copy(model, **options):
    peer = CategoricalHMM(model.states, n_features=len(model.symbols), init_params="", **options)
    peer.startprob_, peer.transmat_ = model.start.copy(), model.transitions.copy()
    peer.emissionprob_ = model.emission.probabilities.copy()
    return peer


def hmmlearn_input(lists):
    return np.concatenate(lists)[:, None], [len(each) for each in lists]


class PlainChain:
    """The textbook estimators, on dictionaries."""

    def __init__(self, lists, order, smoothing, end):
        self.order, self.smoothing, self.end = order, smoothing, end
        self.symbols = sorted({event for each in lists for event in each} - {None})
        self.tokens = self.symbols + [END] * end
        self.counts = defaultdict(Counter)
        for each in lists:
            tokens = [START, *each] + [END] * end
            for t in range(1, len(tokens)):
                for length in range(min(order, t) + 1):
                    if None not in tokens[t - length : t + 1]:
                        self.counts[tuple(tokens[t - length : t])][tokens[t]] += 1

    def probability(self, past, token):
        context = (START, *past)[max(len(past) + 1 - self.order, 0) :]
        if self.smoothing == "add-one":
            seen = self.counts.get(context, Counter())
            return (seen[token] + 1) / (seen.total() + len(self.tokens))
        return self._interpolated(context, token)

    def score(self, sequence):
        total = 0.0
        for filled in product(
            *([event] if event is not None else self.symbols for event in sequence)
        ):
            tokens = [*filled] + [END] * self.end
            total += math.prod(
                self.probability(tokens[:t], token) for t, token in enumerate(tokens)
            )
        return math.log(total) if total else -math.inf

    def _interpolated(self, context, token):
        if context not in self.counts:
            return self._interpolated(context[1:], token)
        seen = self._adjusted(context)
        if not context or self.smoothing == "none":
            return seen[token] / seen.total()
        lower = self._interpolated(context[1:], token)
        if self.smoothing == "witten-bell":
            return (seen[token] + len(seen) * lower) / (seen.total() + len(seen))
        discounts = self._discounts(len(context))
        freed = sum(discounts[min(count, 3)] for count in seen.values())
        return (seen[token] - discounts[min(seen[token], 3)] + freed * lower) / seen.total()

    def _adjusted(self, context):
        if self.smoothing != "kneser-ney" or len(context) == self.order or START in context:
            return self.counts[context]
        longer = [each for each in self.counts if each and each[1:] == context]
        return Counter(token for each in longer for token in self.counts[each])

    def _discounts(self, length):
        contexts = [each for each in self.counts if len(each) == length]
        n = Counter(count for each in contexts for count in self._adjusted(each).values())
        if all(n[k] for k in (1, 2, 3, 4)):
            y = n[1] / (n[1] + 2 * n[2])
            estimated = [k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3)]
            if min(estimated) > 0:
                return [0, *estimated]
        return [0, 0.5, 1.0, 1.5]
