import numpy as np
import pytest

from thali.engine.clock import believed


@pytest.mark.parametrize(
    ("times", "users", "expected"),
    [
        ([], [], 10),
        ([3, 11, 12], [1, 1, 1], 12),
        ([11, 50], [1, 2], 11),
        ([50, 51, 52], [1, 1, 2], 10),
        ([50, 51, 52], [1, 2, 3], 52),
        ([50, 51, 52, 900], [1, 2, 3, 4], 52),
        ([11] * 1000 + [50, 51, 52], [0] * 1000 + [1, 2, 3], 11),
        ([11] * 1000 + [20, 21, 22], [0] * 1000 + [1, 2, 3], 22),
    ],
)
def test_the_clock_crosses_a_silence_only_with_enough_users_and_rows_beyond_it(times, users, expected):
    assert believed(np.array(times, float), np.array(users), 10.0, gap=2) == expected
