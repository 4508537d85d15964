"""Maximum likelihood for a DPP, by fixed-point iteration (Mariet and Sra, 2015) or EM (Gillenwater et al., 2014).

Both climb by G, the mean over the baskets of the inverse of L's minor, padded with zeros to the size of L.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thali.baskets.fit.corpus import Corpus
from thali.baskets.record._cholesky import add_inverse_minors
from thali.baskets.record.dpp import Dpp, work_blocks
from thali.errors import Remark, counted, warn
from thali.model.run import Run
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.streams import generator

_MOST_ITERATIONS = 300
_TOLERANCE = 2e-6  # the least relative rise of the likelihood that is worth another iteration
_PATIENCE = 20  # iterations over which that rise is averaged, since the climb has plateaus
# Seconds an iteration on one core, over the cube of the number of items, and of each distinct basket's size.
_ITEM_SECONDS, _BASKET_SECONDS = {"fixed-point": 5e-10, "em": 1e-9}, 2e-9
_HALVINGS = 20
_EDGE = 1e-6  # how far EM keeps the marginal kernel's eigenvalues from 0 and 1


@dataclass(frozen=True)
class _Ascent:
    """The whole state of a fit."""

    matrix: Array
    step: float
    likelihoods: list[float]

    def is_done(self) -> bool:
        recent = self.likelihoods[-_PATIENCE - 1 :]
        stalled = len(recent) > _PATIENCE and recent[-1] - recent[0] <= _PATIENCE * _TOLERANCE * abs(recent[-1])
        return stalled or len(self.likelihoods) > _MOST_ITERATIONS


class _Sample:
    """The distinct baskets, with the share of the data that each makes up."""

    def __init__(self, baskets: Rows) -> None:
        data, ends = baskets.indices.tobytes(), (4 * baskets.starts).tolist()
        counts = Counter(map(data.__getitem__, map(slice, ends, ends[1:])))
        items = np.frombuffer(bytearray().join(counts), np.int32)
        self.sets = Rows(starts_of(list(map(len, counts))) // 4, items)
        self.shares = np.array(list(counts.values())) / len(baskets)

    def likelihood(self, matrix: Array) -> float:
        try:
            np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:  # a step went too far
            return -np.inf
        return float(self.shares @ Dpp(matrix).log_prob(self.sets))

    def mean_inverse(self, matrix: Array) -> Array:
        total = np.zeros_like(matrix)
        for part, starts, largest in work_blocks(self.sets, self.sets.sizes**3):
            add_inverse_minors(matrix, starts, self.sets.indices, largest, self.shares[part], total)
        return total


def train_dpp(corpus: Corpus, method: str, run: Run) -> Dpp:
    sample, n_items = _Sample(corpus.sets), corpus.n_items
    seconds = _MOST_ITERATIONS * (_ITEM_SECONDS[method] * n_items**3 + _BASKET_SECONDS * (sample.sets.sizes**3).sum())
    if seconds > 60:
        problem = f"A DPP of {n_items:,} items may take up to about {counted(round(seconds / 60), 'minute')} to fit"
        warn(Remark(problem, remedy="BasketModel fits in seconds, and completes baskets better."))
    propose = _em_steps if method == "em" else _fixed_point_steps

    def start() -> _Ascent:
        matrix = _start(corpus.log_odds, generator(run.seed))
        return _Ascent(matrix, 1.0, [sample.likelihood(matrix)])

    def advance(ascent: _Ascent, iteration: int) -> _Ascent:
        # A step that worked is doubled for the next iteration, and halved until the likelihood rises.
        steps = ascent.step / 2.0 ** np.arange(_HALVINGS)
        matrix, step, likelihood = ascent.matrix, ascent.step, ascent.likelihoods[-1]
        for tried, proposal in zip(steps, propose(sample, ascent.matrix, steps), strict=True):
            if (reached := sample.likelihood(proposal)) > likelihood:
                matrix, step, likelihood = proposal, 2 * float(tried), reached
                break
        run.trace("objective: mean log-likelihood", iteration + 1, likelihood)
        return _Ascent(matrix, step, [*ascent.likelihoods, likelihood])

    ascent = run.iterate("Fitting the DPP", _Ascent, start, advance, until=_Ascent.is_done)
    run.fact("iterations", len(ascent.likelihoods) - 1)
    return Dpp(ascent.matrix)


def _start(log_odds: Array, rng: np.random.Generator) -> Array:
    """Return a Wishart draw whose mean is the modular model. A diagonal start would stay diagonal."""
    draws = rng.standard_normal((len(log_odds), 2 * len(log_odds) + 20))
    draws *= np.sqrt(np.exp(log_odds) / draws.shape[1])[:, None]
    return _symmetric(draws @ draws.T)


def _fixed_point_steps(sample: _Sample, matrix: Array, steps: Array) -> Iterator[Array]:
    """Yield L + step x L (G - (L + I)^-1) L."""
    gradient = sample.mean_inverse(matrix) - np.linalg.inv(matrix + np.eye(len(matrix)))
    direction = _symmetric(matrix @ gradient @ matrix)
    for step in steps:
        yield matrix + step * direction


def _em_steps(sample: _Sample, matrix: Array, steps: Array) -> Iterator[Array]:
    """Yield L with each eigenvector's expected use as its new marginal, and the eigenvectors turned uphill."""
    odds, vectors = np.linalg.eigh(matrix)
    rotated = vectors.T @ sample.mean_inverse(matrix) @ vectors
    turn = 2 * rotated * (odds - odds[:, None])
    uses = np.clip(odds * rotated.diagonal(), _EDGE**2, 1 - _EDGE)
    for step in steps:
        # The Cayley transform of a skew matrix is orthogonal, like its exponential, for one solve.
        half = step / 2 * turn
        turned = vectors @ np.linalg.solve(np.eye(len(odds)) - half, np.eye(len(odds)) + half)
        turned *= np.sqrt(uses / (1 - uses))
        yield _symmetric(turned @ turned.T)


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2
