"""The compiled hash table against Python's own."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bhpm_sk.tables.lookup import Lookup, factorize


def random_text(rng, size):
    """Strings of every short length, most of which differ from another in one place only."""
    places = zip(rng.integers(0, 20, size), rng.integers(0, 20, size), strict=True)
    marks = rng.choice(["", "b", "\0", "é", "ab"], size)
    return pd.Series(["a" * i + m + "a" * j for (i, j), m in zip(places, marks, strict=True)])


@pytest.mark.parametrize("kind", ["text", "integers"])
def test_lookup(kind):
    rng = np.random.default_rng(0)
    values = random_text(rng, 5000)
    if kind == "integers":
        values = pd.Series(rng.integers(-50_000, 50_000, 300_000) << 40)
    known, wanted = values[3 : len(values) // 5], pd.concat([values[7:], values[:7]])
    first = {value: position for position, value in reversed(list(enumerate(known)))}
    assert Lookup(known).find(wanted).tolist() == [first.get(value, -1) for value in wanted]


def test_factorize_finds_labels_that_its_sample_missed():
    column = pd.concat([pd.Series(["a", "b"] * 150_000), random_text(np.random.default_rng(0), 99)])
    codes, levels = factorize(column)
    assert levels.is_unique
    assert_array_equal(levels[codes], column)
