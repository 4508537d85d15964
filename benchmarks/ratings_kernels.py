"""The rating models' hot kernels on one core, beside that core's single-precision matrix product."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import clock, main, show
from thali.numerics import row_solver
from thali.numerics.linear import sum_rows, widened
from thali.ratings.fit.grouped import Block
from thali.ratings.fit.sampling import _probit
from thali.ratings.queries import _lists
from thali.ratings.record.panels import panels

WIDTH, RANK, ROWS, LENGTH, PARTNERS = 32, 96, 160, 192, 4000  # about a block of MovieLens 1M


def roofline():
    rng, count = np.random.default_rng(0), ROWS * LENGTH

    def normal(*shape):
        return widened(rng.normal(size=shape))

    square = normal(640, 640)
    with threadpool_limits(1, "blas"):
        peak = 2 * 640**3 / clock(lambda: square @ square, 30)[1]
    show("matrix product", gflops=peak / 1e9)

    def measure(name, function, units, operations):
        seconds = clock(function, 50)[1] / units
        show(name, nanoseconds=seconds * 1e9, gflops=operations / seconds / 1e9, share=operations / seconds / peak)

    starts, partners = np.arange(ROWS + 1) * LENGTH, rng.integers(0, PARTNERS, count, np.int32)
    table, rows, ones = normal(PARTNERS, WIDTH), normal(ROWS, WIDTH), np.ones(count, np.float32)
    scores, means, noise, prior = ones.copy(), rows.copy(), rows.copy(), np.eye(WIDTH, dtype=np.float32)

    def solve(starts):
        row_solver.solve_rows(
            row_solver.GaussianTerms(starts, partners, ones, ones), table, prior, rows, means, noise, 0, 0
        )

    row_operations = WIDTH**3 / 3 + 3 * WIDTH**2
    measure("row update, a rating", lambda: solve(starts), count, WIDTH * (WIDTH + 4) + row_operations / LENGTH)
    measure("its Cholesky factor and draws, a row", lambda: solve(starts * 0), ROWS, row_operations)
    measure("scores, a rating", lambda: row_solver.dot_rows(starts, partners, rows, table, scores), count, 2 * WIDTH)
    wide, sums = normal(PARTNERS, RANK), normal(ROWS, RANK)
    measure("sparse product, a rating", lambda: sum_rows(starts, partners, ones, wide, sums), count, 2 * RANK)

    # The operations of the polynomials: about 45 for a normal probability, and 35 for a quantile.
    block, roots = Block(starts, partners, np.zeros(count, np.uint8), 0, True), np.ones(PARTNERS, np.float32)
    bounds = np.sort(normal(2, count), axis=0)
    measure(
        "truncated normal, a rating",
        lambda: _probit.draw_terms(block, ones, roots, bounds.copy(), 0, False),
        count,
        125,
    )

    users = _lists.UserPanels(panels(normal(ROWS, RANK)), panels(rows), *[ones[:ROWS]] * 3, 1.0)
    items = _lists.ItemPanels(panels(wide), panels(table), roots, roots)
    out = np.zeros((ROWS, PARTNERS), np.float32)
    operations = 2 * (RANK + WIDTH) + 115
    measure("list scores, a pair", lambda: _lists.score_catalogue(users, items, roots, out), out.size, operations)


if __name__ == "__main__":
    main(roofline)
