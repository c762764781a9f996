import numpy as np
import pytest

from markov_engine.arrays import ranked, row_order


@pytest.mark.parametrize("count", [0, 1, 50, 3000])
@pytest.mark.parametrize("top", [3, 2**30])
def test_sorts_equal_numpys(count, top):
    rows = np.random.default_rng(count).integers(-3, top, (count, 7), np.int32)
    np.testing.assert_array_equal(row_order(rows), np.lexsort(rows.T[::-1]))
    values = rows[:, 0] * np.int64(top)
    for found, expected in zip(ranked(values), np.unique(values, return_inverse=True), strict=True):
        np.testing.assert_array_equal(found, expected)
