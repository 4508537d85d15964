"""The row update that every rating model shares: Bayesian linear regression, one small system a row.

Matrices are float32, C-contiguous and a whole number of vectors wide. Only their upper triangles are meaningful.
"""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.linear import AHEAD, CACHED, fetch_row
from thali.numerics.simd import LANES, Lanes, load, splat, store, total
from thali.numerics.streams import new_stream, normal, restart

_CHUNK = 96  # partners gathered at a time: they stay in the first-level cache while the tiles reread them


class GaussianTerms(NamedTuple):
    """Rating e of a block contributes exp(potentials[e] s - weights[e] s^2 / 2), where s = row . partner."""

    starts: Array  # int64, from 0: where each row's ratings start
    partners: Array  # int32
    weights: Array  # float32
    potentials: Array  # float32


@inline
def tile(left: Array, top: int, right: Array, column: int, count: int) -> tuple[Lanes, ...]:
    """Return eight rows from `top`, and eight columns from `column`, of left[:count]' right[:count].

    Eight sums in eight registers are enough to keep two multiply-add units busy.
    """
    a = b = c = d = e = f = g = h = splat(0)
    at, width = np.uint64(top), np.uint64(right.shape[1])  # unsigned indices need no check for wrapping round
    line, offset = np.uint64(0), np.uint64(column)
    while offset < np.uint64(count) * width:  # LLVM would unroll a counted loop, and run out of registers
        values = load(right, offset)
        a += values * left[line, at]
        b += values * left[line, at + np.uint64(1)]
        c += values * left[line, at + np.uint64(2)]
        d += values * left[line, at + np.uint64(3)]
        e += values * left[line, at + np.uint64(4)]
        f += values * left[line, at + np.uint64(5)]
        g += values * left[line, at + np.uint64(6)]
        h += values * left[line, at + np.uint64(7)]
        line, offset = line + np.uint64(1), offset + width
    return a, b, c, d, e, f, g, h


@kernel
def dot_rows(starts: Array, partners: Array, rows: Array, table: Array, out: Array) -> None:
    """Write row . partner for each rating of a block, four at a time; a row's last rating fills up its last four."""
    width, one, far = table.shape[1], np.uint64(1), len(partners) * (table.size > CACHED)
    for row in range(len(rows)):
        last = np.uint64(starts[row + 1] - 1)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1]), np.uint64(4)):
            second, third, fourth = (
                min(entry + one, last),
                min(entry + one + one, last),
                min(entry + np.uint64(3), last),
            )
            i, j = partners[entry] * width, partners[second] * width
            k, m = partners[third] * width, partners[fourth] * width
            for ahead in range(np.int64(entry) + AHEAD, np.minimum(np.int64(entry) + AHEAD + 4, far)):
                fetch_row(table, partners[ahead])
            a = b = c = d = splat(0)
            for column in range(0, width, LANES):
                values = load(rows, row * width + column)
                a += values * load(table, i + column)
                b += values * load(table, j + column)
                c += values * load(table, k + column)
                d += values * load(table, m + column)
            out[fourth], out[third], out[second], out[entry] = total(d), total(c), total(b), total(a)


@kernel
def _add_products(system: Array, top: int, lines: Array, count: int, sign: float) -> None:
    """Add sign * lines' lines, over the first `count` lines, to the eight rows of `system` from `top`."""
    width = system.shape[1]
    for column in range(top, width, LANES):
        corner = top * width + column
        for sums in tile(lines, top, lines, column, count):
            store(system, corner, load(system, corner) + sums * sign)
            corner += width


@inline
def _add_ratings(
    system: Array, shift: Array, terms: GaussianTerms, first: int, last: int, table: Array, lines: Array
) -> None:
    """Add up to a chunk of ratings to the precision `system` and to `shift`, the precision times the mean.

    The `terms` hold the square roots of the weights.
    """
    width, count = table.shape[1], np.uint64(last - first)
    partners, roots, potentials = terms.partners[first:last], terms.weights[first:last], terms.potentials[first:last]
    for column in range(0, width, LANES):
        sums = load(shift, column)
        for line in range(count):
            values = load(table, partners[line] * width + column)
            store(lines, np.int64(line) * width + column, values * roots[line])
            sums += values * potentials[line]
        store(shift, column, sums)
    far = min(last + (last - first), len(terms.partners)) * (table.size > CACHED)
    for top in range(0, width, LANES):
        for ahead in range(last + top // LANES, far, width // LANES):  # the next chunk arrives behind the arithmetic
            fetch_row(table, terms.partners[ahead])
        _add_products(system, top, lines, last - first, 1.0)


@inline
def _factorise(system: Array, shift: Array, precision: Array, inverses: Array) -> None:
    """Replace `system` by U, where U'U = system, and `shift` by the solution of U'x = shift.

    Entries left of the diagonal hold leftovers. `inverses` gets the reciprocals of U's diagonal.
    """
    width = system.shape[1]
    for top in range(0, width, LANES):
        _add_products(system, top, system, top, -1.0)
        for row in range(top, top + LANES):
            # Rounding could leave a pivot at or below zero when the ratings outweigh the prior a million to one.
            inverse = np.float32(1) / np.sqrt(max(system[row, row], np.float32(1e-4) * precision[row, row]))
            inverses[row] = inverse
            solved = shift[row] * inverse
            for below in range(row + 1, top + LANES):
                factor = system[row, below] * inverse * inverse
                for column in range(top, width, LANES):
                    at = below * width + column
                    store(system, at, load(system, at) - load(system, row * width + column) * factor)
                shift[below] -= system[row, below] * inverse * solved
            for column in range(top, width, LANES):
                values = load(system, row * width + column) * inverse
                store(system, row * width + column, values)
                if column > top:
                    store(shift, column, load(shift, column) - values * solved)
            shift[row] = solved


@inline
def _substitute(factor: Array, inverses: Array, values: Array, out: Array, row: int) -> None:
    """Solve U x = values into out[row], a panel of eight at a time. `values` is used up."""
    width = factor.shape[1]
    for top in range(width - LANES, -1, -LANES):
        for line in range(top, top + LANES):
            known = splat(0)
            for column in range(top + LANES, width, LANES):
                known += load(factor, line * width + column) * load(out, row * width + column)
            values[line] -= total(known)
        for line in range(top + LANES - 1, top - 1, -1):
            solved = values[line] * inverses[line]
            out[row, line] = solved
            for above in range(top, line):
                values[above] -= factor[above, line] * solved


@kernel
def solve_rows(
    terms: GaussianTerms,
    table: Array,
    precision: Array,
    shifts: Array,
    means: Array,
    noise: Array,
    key: int,
    first_row: int,
) -> None:
    """Write each row's posterior mean and, unless `noise` is empty, a draw of its deviation from that mean.

    `shifts` holds each row's prior mean times the prior `precision`. Streams are keyed by `first_row` + the row.
    """
    width = table.shape[1]
    system, lines = np.empty((width, width), np.float32), np.empty((_CHUNK, width), np.float32)
    shift, inverses = np.empty(width, np.float32), np.empty(width, np.float32)
    stream, roots = new_stream(key, first_row), np.empty(len(terms.weights), np.float32)
    for entry in range(len(roots)):
        roots[entry] = np.sqrt(terms.weights[entry])
    rooted = GaussianTerms(terms.starts, terms.partners, roots, terms.potentials)
    for row in range(len(means)):
        for at in range(0, width * width, LANES):
            store(system, at, load(precision, at))
        for column in range(0, width, LANES):
            store(shift, column, load(shifts, row * width + column))
        last = terms.starts[row + 1]
        for first in range(terms.starts[row], last, _CHUNK):
            _add_ratings(system, shift, rooted, first, min(first + _CHUNK, last), table, lines)
        _factorise(system, shift, precision, inverses)
        _substitute(system, inverses, shift, means, row)
        if len(noise):
            restart(stream, key, first_row + row)
            for column in range(width):
                shift[column] = normal(stream)
            _substitute(system, inverses, shift, noise, row)
