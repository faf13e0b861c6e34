"""Identifiers lose the spaces around them, however their text is stored."""

import pandas as pd
import pytest

from bhpm_sk.records.identifiers import as_identifiers


@pytest.mark.parametrize("dtype", ["str", "object", "string[python]", "category"])
@pytest.mark.parametrize("space", ["", " ", "\t", "\N{NO-BREAK SPACE}"])
def test_spaces_are_stripped_from_any_part_of_a_column(dtype, space):
    parts = [pd.Series(["a1", "b2"], dtype="str"), pd.Series([f"{space}c3{space}"], dtype="str")]
    column = pd.concat(parts).astype(dtype)
    assert as_identifiers(column).tolist() == ["a1", "b2", "c3"]
    assert as_identifiers(column[:0]).empty
