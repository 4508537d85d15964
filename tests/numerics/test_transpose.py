import numpy as np

from thali.numerics.kernel import kernel
from thali.numerics.transpose import gather_block, scatter_block


@kernel
def move_block(source, rows, tile, target):
    gather_block(source, rows, 8, 16, tile)
    scatter_block(target, rows, 8, 16, tile)


def test_a_block_is_gathered_transposed_and_scattered_back():
    source = np.arange(20 * 24, dtype=np.float32).reshape(20, 24)
    rows = np.random.default_rng(0).permutation(20).astype(np.int32)
    tile, target = np.zeros((24, 16), np.float32), np.zeros_like(source)
    move_block(source, rows, tile, target)
    np.testing.assert_array_equal(tile[16:, 8:], source[rows[8:16], 16:].T)
    np.testing.assert_array_equal(target[rows[8:16], 16:], source[rows[8:16], 16:])
    assert np.count_nonzero(tile) == np.count_nonzero(target) == 64
