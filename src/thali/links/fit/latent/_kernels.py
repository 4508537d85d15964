"""Kernels of the latent feature link models. Rows of features and of weights are padded to whole vectors."""

import math
from typing import Any, NamedTuple

import numpy as np

from thali.links.fit.latent.cells import Batch, Visits
from thali.numerics.arrays import Array
from thali.numerics.augmentation import polya_gamma
from thali.numerics.buffet import LOGIT_LIMIT, draw_membership
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, Lanes, exp, load, maximum, splat, store, total
from thali.numerics.streams import new_stream, normal, restart

_CLEAR = 1e4  # a margin at which a padding cell costs nothing


class Bilinear(NamedTuple):
    """The bilinear part of the scores."""

    features: Array  # nodes x features
    weights: Array  # relations x features x features
    transposed: Array  # the same, with each relation's matrix transposed


@inline
def _through(features: Array, node: int, matrices: Array, relation: int, out: Array) -> None:
    """Set `out` to `features[node] @ matrices[relation]`."""
    width = features.shape[1]
    for column in range(0, width, LANES):
        even, odd, offset = splat(0), splat(0), relation * width * width + column
        for k in range(0, width, 2):
            even += features[node, k] * load(matrices, offset + k * width)
            odd += features[node, k + 1] * load(matrices, offset + (k + 1) * width)
        store(out, column, even + odd)


@inline
def _dot(row: Array, features: Array, node: int) -> float:
    lanes = splat(0)
    for column in range(0, features.shape[1], LANES):
        lanes += load(row, column) * load(features, node * features.shape[1] + column)
    return total(lanes)


@kernel
def _gather(visits: Visits, visit: int, offsets: Array, bilinear: Bilinear, slopes: Array, margins: Array) -> int:
    """Write the signed score of each of a node's cells, and its slope in each feature. Return their padded number."""
    node, cells, first = visits.nodes[visit], visits.cells, visits.starts[visit]
    count, row = visits.starts[visit + 1] - first, np.empty(len(slopes), np.float32)
    for place in range(count):
        cell = first + place
        outgoing = cells.sources[cell] == node
        other = cells.targets[cell] if outgoing else cells.sources[cell]
        _through(
            bilinear.features, other, bilinear.transposed if outgoing else bilinear.weights, cells.relations[cell], row
        )
        margins[place] = cells.signs[cell] * (offsets[cell] + _dot(row, bilinear.features, node))
        for k in range(len(row)):
            slopes[k, place] = cells.signs[cell] * row[k]
    while count % LANES:
        margins[count] = _CLEAR
        for k in range(len(row)):
            slopes[k, count] = 0
        count += 1
    return count


@inline
def _scratch_width(visits: Visits) -> int:
    longest = 0
    for visit in range(len(visits.nodes)):
        longest = max(longest, visits.starts[visit + 1] - visits.starts[visit])
    return (longest // LANES + 1 | 1) * LANES  # an odd number of vectors spreads a column over the cache's sets


@kernel
def move_features(
    visits: Visits, offsets: Array, costs: Array, bilinear: Bilinear, logits: Array, step: float, is_exact: bool
) -> None:
    """Move each visited node's memberships, one at a time, by `step` towards the mean-field value.

    Its evidence is the hinge's fall from 0 to 1 if `is_exact`, and else the hinge's slope. `logits` are the prior's,
    for the features that are not padding. The margin is 1.
    """
    features, stride = bilinear.features, _scratch_width(visits)
    slopes = np.empty((features.shape[1], stride), np.float32)
    margins, own_costs = np.empty(stride, np.float32), np.zeros(stride, np.float32)
    for visit in range(len(visits.nodes)):
        node, first = visits.nodes[visit], visits.starts[visit]
        count = _gather(visits, visit, offsets, bilinear, slopes, margins)
        for place in range(visits.starts[visit + 1] - first):
            own_costs[place] = costs[first + place]
        for k in range(len(logits)):
            evidence = splat(0)
            for place in range(0, count, LANES):
                shortfall, slope = 1 - load(margins, place), load(slopes, k * stride + place)
                without = shortfall + features[node, k] * slope
                fall = maximum(without, 0) - maximum(without - slope, 0) if is_exact else (shortfall > 0) * slope
                evidence += load(own_costs, place) * fall
            logit = min(max(logits[k] + total(evidence), -LOGIT_LIMIT), LOGIT_LIMIT)
            change = np.float32(step * (1 / (1 + math.exp(-logit)) - features[node, k]))
            features[node, k] += change
            for place in range(0, count, LANES):
                store(margins, place, load(margins, place) + change * load(slopes, k * stride + place))


class Machine(NamedTuple):
    """A linear support vector machine for each relation, on the outer products of its cells' memberships."""

    cells: Batch
    columns: Array  # cells x linear terms
    bounds: Array  # the largest dual of each cell
    duals: Array
    shortfalls: Array  # from the margin, when each cell was last looked at
    weights: Array  # relations x features x features
    linear: Array  # relations x linear terms
    symmetric: bool


@inline
def _add_outer(weights: Array, relation: int, features: Array, left: int, right: int, amount: float) -> None:
    width = features.shape[1]
    for k in range(width):
        factor, row = features[left, k] * amount, (relation * width + k) * width
        for column in range(0, width, LANES):
            store(weights, row + column, load(weights, row + column) + factor * load(features, right * width + column))


@kernel
def separate(machine: Machine, features: Array, order: Array) -> None:
    """Take a step of dual coordinate descent at each cell of `order`."""
    cells, duals, linear = machine.cells, machine.duals, machine.linear
    row = np.empty(features.shape[1], np.float32)
    for cell in order:
        source, target, relation = cells.sources[cell], cells.targets[cell], cells.relations[cell]
        _through(features, source, machine.weights, relation, row)
        score, curvature = _dot(row, features, target), np.float32(0)
        for column in range(linear.shape[1]):
            score += linear[relation, column] * machine.columns[cell, column]
            curvature += machine.columns[cell, column] * machine.columns[cell, column]
        shortfall = machine.shortfalls[cell] = 1 - cells.signs[cell] * score
        if duals[cell] == (machine.bounds[cell] if shortfall > 0 else 0):
            continue
        size: Any = _dot(features[source], features, source) * _dot(features[target], features, target)
        if machine.symmetric:
            overlap = _dot(features[source], features, target)
            size = (size + overlap * overlap) * np.float32(0.5)
        dual = np.float32(min(max(duals[cell] + shortfall / (curvature + size), 0), machine.bounds[cell]))
        amount, duals[cell] = (dual - duals[cell]) * cells.signs[cell], dual
        for column in range(linear.shape[1]):
            linear[relation, column] += amount * machine.columns[cell, column]
        if machine.symmetric:
            amount *= np.float32(0.5)
            _add_outer(machine.weights, relation, features, target, source, amount)
        _add_outer(machine.weights, relation, features, source, target, amount)


@inline
def _log_loss(margin: Lanes) -> Lanes:
    """Return log(1 + exp(-margin)) to within 2e-6, by the series of atanh."""
    small = exp(-maximum(margin, -margin))
    ratio = small / (2 + small)
    square = ratio * ratio
    series = 2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    return maximum(-margin, 0) + ratio * series


@kernel
def draw_features(visits: Visits, offsets: Array, bilinear: Bilinear, holders: Array, share: float, key: int) -> None:
    """Gibbs-update each visited node's binary features under the logistic likelihood, keeping `holders` counted."""
    features, stride = bilinear.features, _scratch_width(visits)
    slopes, margins = np.empty((features.shape[1], stride), np.float32), np.empty(stride, np.float32)
    losses, flipped = np.empty(stride, np.float32), np.empty(stride, np.float32)
    stream = new_stream(key, 0)
    for visit in range(len(visits.nodes)):
        node = visits.nodes[visit]
        restart(stream, key, node)
        count = _gather(visits, visit, offsets, bilinear, slopes, margins)
        for place in range(0, count, LANES):
            store(losses, place, _log_loss(load(margins, place)))
        for k in range(len(holders)):
            held = features[node, k] > 0
            change, gain = -1 if held else 1, splat(0)
            for place in range(0, count, LANES):
                loss = _log_loss(load(margins, place) + change * load(slopes, k * stride + place))
                store(flipped, place, loss)
                gain += load(losses, place) - loss
            if draw_membership(stream, holders[k] - held, len(features), share, change * total(gain)) != held:
                features[node, k] += change
                holders[k] += change
                losses, flipped = flipped, losses
                for place in range(0, count, LANES):
                    store(margins, place, load(margins, place) + change * load(slopes, k * stride + place))


class AugmentedCells(NamedTuple):
    """One relation's cells under Polya-Gamma augmentation, which makes each Gaussian in its score."""

    cells: Batch
    precisions: Array
    gradients: Array  # of the log-likelihood in each score; kept up to date as weights change
    symmetric: bool


@kernel
def augment(regression: AugmentedCells, offsets: Array, bilinear: Bilinear, key: int) -> float:
    """Draw the cells' precisions and set their gradients. Return the sum of their logistic losses."""
    cells, row = regression.cells, np.empty(bilinear.features.shape[1], np.float32)
    stream, loss = new_stream(key, 0), 0.0
    for cell in range(len(offsets)):
        _through(bilinear.features, cells.sources[cell], bilinear.weights, cells.relations[cell], row)
        score = offsets[cell] + _dot(row, bilinear.features, cells.targets[cell])
        regression.precisions[cell] = polya_gamma(stream, score)
        regression.gradients[cell] = cells.signs[cell] / 2 - regression.precisions[cell] * score
        loss += total(_log_loss(splat(cells.signs[cell] * score))) / LANES
    return loss


@kernel
def draw_coefficients(
    design: Array, precisions: Array, gradients: Array, coefficients: Array, prior: Array, key: int
) -> None:
    """Gibbs-update each coefficient in turn. Each has a row of `design`, and one of `prior`: mean and variance."""
    stream = new_stream(key, 0)
    for term in range(len(coefficients)):
        curvature, slope = np.float32(0), np.float32(0)
        for cell in range(len(gradients)):
            curvature += precisions[cell] * design[term, cell] * design[term, cell]
            slope += gradients[cell] * design[term, cell]
        precision, pull = curvature + 1 / prior[term, 1], (prior[term, 0] - coefficients[term]) / prior[term, 1]
        change = np.float32((slope + pull + normal(stream) * precision**0.5) / precision)
        coefficients[term] += change
        for cell in range(len(gradients)):
            gradients[cell] -= change * precisions[cell] * design[term, cell]


@kernel
def draw_weights(
    regression: AugmentedCells, features: Array, weights: Array, prior: Array, first: int, last: int, key: int
) -> None:
    """Gibbs-update rows `first:last` of a relation's weights, each from the cells that hold its feature."""
    cells, n_cells = regression.cells, len(regression.gradients)
    design, chosen = np.empty((len(weights), n_cells | 16), np.float32), np.empty(n_cells, np.int64)
    precisions, gradients = np.empty(n_cells, np.float32), np.empty(n_cells, np.float32)
    for k in range(first, last):
        count = 0
        for cell in range(n_cells):
            source, target = cells.sources[cell], cells.targets[cell]
            sent, received = features[source, k], features[target, k] if regression.symmetric else np.float32(0)
            if sent + received > 0:
                for other in range(len(weights)):
                    design[other, count] = sent * features[target, other] + received * features[source, other]
                design[k, count] = sent * features[target, k]
                precisions[count], gradients[count] = regression.precisions[cell], regression.gradients[cell]
                chosen[count] = cell
                count += 1
        draw_coefficients(design, precisions, gradients[:count], weights[k], prior[k], key - k)
        for place in range(count):
            regression.gradients[chosen[place]] = gradients[place]
        for other in range(len(weights) if regression.symmetric else 0):
            weights[other, k] = weights[k, other]
