import numpy as np
import pytest

from thali.engine.examples import Examples
from thali.engine.packing import Packed


def test_a_packed_value_keeps_its_sign_and_is_within_a_few_per_cent():
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(-6, 6, 500)) * (rng.random(500) < 0.8)
    columns = np.column_stack(
        [sizes, sizes * rng.choice([-1, 1], 500), rng.uniform(0.4, 0.5, 500), 0 * sizes, sizes > 1]
    )
    columns, none = columns.astype(np.float32), np.zeros(500)
    found = Packed.of(Examples(np.array([500]), columns, none, none, none, none[:1])).floats(slice(None))
    for column, error in enumerate([0.036, 0.072, 0.001, 0, 0]):
        assert found[:, column] == pytest.approx(columns[:, column], rel=error, abs=0)
