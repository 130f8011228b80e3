"""Ranks within groups, against counting."""

import numpy as np
import pytest

from detector.ops.ranks import ranks


@pytest.mark.parametrize("count", [0, 1, 60])
def test_a_rank_counts_the_better_and_the_earlier_rows_of_its_group(count):
    groups, scores = np.random.default_rng(count).integers(5, size=(2, count))
    is_rival = groups[:, None] == groups
    is_earlier = np.tri(count, k=-1, dtype=bool)
    is_ahead = np.where(scores[:, None] == scores, is_earlier, scores > scores[:, None])
    np.testing.assert_array_equal(ranks(groups), (is_rival & is_earlier).sum(1))
    np.testing.assert_array_equal(ranks(groups, scores), (is_rival & is_ahead).sum(1))
