"""A detector's arrays in a model file. The kernels check no bounds, so reading checks them all."""

from typing import Any

import numpy as np

from markov_engine.arrays import frozen
from markov_engine.chain.counts import checked_counts
from markov_engine.columns import Columns
from markov_engine.detect.bags import Bags, References
from markov_engine.detect.calibration import Calibration, Tail
from markov_engine.detect.profile import PARTS, Profile
from markov_engine.detect.traces import ORDERS
from markov_engine.detect.waits import Waits
from markov_engine.errors import InputError
from markov_engine.io.model_file import Fields

_TAILS = tuple(name.replace(" ", "_") for name in (*PARTS, "total"))
_WAITS = ("steps", "longest", "before", "after")


def fields_of(profile: Profile, calibration: Calibration) -> Fields:
    counts, bags, waits = profile.counts, profile.references.bags, profile.waits
    fields: Fields = {
        "symbols": counts.symbols.to_pylist(),
        "windows": counts.windows,
        "counts": counts.counts,
        "reference_pairs": bags.pairs,
        "reference_offsets": bags.offsets,
        "waits": waits and {"grain": waits.grain, "timed": waits.timed},
    }
    fields |= {f"wait_{name}": getattr(waits, name) for name in (_WAITS if waits else ())}
    for name, tail in zip(_TAILS, (*calibration.parts, calibration.total), strict=True):
        fields[f"tail_{name}"] = np.stack([tail.scores, tail.at_least])
    return fields


def _check(what: str, holds: Any) -> None:
    if not holds:
        raise InputError(f"its {what} are not as they were written")


def _flat(fields: Fields, name: str, kind: type) -> Any:
    _check(name, fields[name].dtype == kind and fields[name].ndim == 1)
    return frozen(fields[name])


def profile_from(fields: Fields, columns: Columns | None) -> Profile:
    counts = checked_counts(fields["symbols"], fields["windows"], fields["counts"], columns)
    _check("windows", counts.order == max(ORDERS) and len(counts.symbols))
    pairs = _flat(fields, "reference_pairs", np.int32)
    offsets, width = _flat(fields, "reference_offsets", np.int64), len(counts.symbols) + 2
    rising = len(offsets) > 1 and offsets[0] == 0 and (np.diff(offsets) >= 0).all()
    _check("references", rising and offsets[-1] == len(pairs) and not (offsets % 2).any())
    _check("references", (pairs >= 0).all() and (pairs[::2] < width).all())
    waits = None
    if (own := fields["waits"]) is not None:
        steps, longest, before, after = (_flat(fields, f"wait_{name}", np.int64) for name in _WAITS)
        waits = Waits(steps, longest, before, after, int(own["grain"]), bool(own["timed"]))
        _check("waits", len(steps) == len(longest) and len(before) == len(after) == width)
        _check("waits", waits.grain > 0 and (longest >= 0).all())
    return Profile(counts, References(Bags(pairs, offsets), len(counts.symbols)), waits)


def calibration_from(fields: Fields) -> Calibration:
    tails = [Tail(*fields[f"tail_{name}"].astype(np.float64)) for name in _TAILS]
    for tail in tails:
        ordered = (np.diff(tail.scores) > 0).all() and (np.diff(tail.at_least) <= 0).all()
        _check("held-out scores", tail.scores.ndim == 1 and ordered and tail.at_least[-1] > 0)
    return Calibration(tuple(tails[:-1]), tails[-1])
