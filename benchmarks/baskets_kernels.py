"""How near the hot kernels of the set models come to what one core can do, on Belgian retail."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.baskets import load
from benchmarks.common import clock, main, show
from thali.baskets.fit.completion import _kernels as _completion
from thali.baskets.fit.completion.replicas import copied
from thali.baskets.fit.completion.trainer import _FlicTrainer
from thali.baskets.fit.contrast import _kernels as _nce
from thali.baskets.fit.contrast.trainer import FlidTrainer
from thali.baskets.fit.corpus import Corpus
from thali.baskets.record.flic import Flic
from thali.features.relations.counting import counter_of
from thali.model.run import Run
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers

# Arithmetic operations in the kernels' vector loops, counted from their source.
FLID_WEIGHT, FLIC_WEIGHT, FLIC_SCORE = 8, 20, 24


def roofline():
    rng = np.random.default_rng(0)
    streamed, square = np.ones(1 << 27, np.float32), rng.random((1024, 1024), np.float32)
    with threadpool_limits(1):
        bandwidth = streamed.nbytes / clock(streamed.max, 3)[1]
        peak = 1024**3 / clock(lambda: square @ square, 5)[1]  # a fused multiply-add is one operation
    show("One core", read_gb_a_second=bandwidth / 1e9, sgemm_giga_operations=peak / 1e9)

    train, _, n_items = load("Belgian retail")
    run = Run(0, Workers(1))
    corpus = Corpus.of(train, n_items, run)
    (pieces,) = corpus.pieces
    sizes, mean_size = pieces.sizes, pieces.sizes.mean()

    flid, n_steps = FlidTrainer(corpus, run, 40, 10, 1, "sgd"), 500_000
    start, noise = flid._start(40), flid._noise(np.logaddexp(0, corpus.log_odds))
    seconds = clock(lambda: _nce.contrast(start, noise, train.starts, train.indices, n_steps, 0.003, 0), 3)[1] / n_steps
    show("contrast", ns_a_step=1e9 * seconds, share_of_sgemm=mean_size * 40 * FLID_WEIGHT / seconds / peak)

    trainer = _FlicTrainer(corpus, None, run)
    parameters, layout, order = copied(trainer._first_state().parameters), trainer.layout, np.arange(len(pieces))
    arguments = parameters, layout, _completion.Scratch.of(parameters.table), pieces.starts, pieces.indices, order
    seconds = clock(lambda: _completion.descend(*arguments, 0, True), 3)[1] / len(order)
    columns = layout.least_draws + 3 * sizes  # at most: a negative that is drawn twice has one column
    operations = np.mean(columns * ((trainer.width - _completion.FIELDS) * FLIC_WEIGHT + sizes * FLIC_SCORE))
    walked = np.diff(layout.pair_starts)[pieces.indices].sum() / len(order)
    show("descend", ns_a_basket=1e9 * seconds, share_of_sgemm=operations / seconds / peak, partners_walked=walked)

    counter = counter_of(pieces, n_items, corpus.largest)
    seconds = clock(lambda: [len(counter.count(block)) for block in counter.blocks()], 3)[1]
    show("count_pairs", ns_a_pair=1e9 * seconds / (sizes**2).sum())

    weights = rng.random((2_000_000, 32), np.float32)  # too large for the caches
    record = Flic.without_pairs(weights[:, 0].copy(), weights, np.ones(32, np.float32))
    seconds = clock(lambda: record.gains(Rows.empty(1)), 5)[1]
    show("gains", ns_an_item=1e9 * seconds / len(weights), share_of_bandwidth=weights.nbytes / seconds / bandwidth)


if __name__ == "__main__":
    main(roofline)
