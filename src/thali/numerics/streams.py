"""Random streams for kernels: SplitMix64, keyed so that a draw never depends on which thread makes it.

Python derives a key for each pass, `key_of(seed, sweep, stage)`. A kernel makes one stream, `new_stream(key, row)`,
and moves it to each further row with `restart`.
"""

import math

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline

_STEP = np.uint64(0x9E3779B97F4A7C15)
_LAYERS = 256
_TAIL = 3.654152885361009  # where the ziggurat's bottom layer meets the normal's tail


def key_of(seed: int, *labels: int) -> int:
    """Derive a 63-bit key from a seed and non-negative labels."""
    return int(np.random.SeedSequence([seed, len(labels), *labels]).generate_state(1, np.uint64)[0] >> np.uint64(1))


def generator(seed: int, *labels: int) -> np.random.Generator:
    """Return a NumPy generator for draws made in Python, keyed in the same way."""
    return np.random.default_rng(key_of(seed, *labels))


@inline
def _mix(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inline
def restart(stream: Array, key: int, row: int) -> None:
    stream[0] = _mix(np.uint64(key) + _mix(np.uint64(row) * _STEP + _STEP))


@inline
def new_stream(key: int, row: int) -> Array:
    stream = np.empty(1, np.uint64)
    restart(stream, key, row)
    return stream


@inline
def bits(stream: Array) -> np.uint64:
    stream[0] += _STEP
    return _mix(stream[0])


@inline
def uniform(stream: Array) -> float:
    """Draw from the open interval (0, 1)."""
    return float((np.int64(bits(stream) >> np.uint64(12)) + 0.5) * 2.0**-52)


@inline
def below(stream: Array, count: int) -> np.int64:
    """Draw an integer from `range(count)`, for a count under 2**32."""
    return np.int64((bits(stream) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


def _ziggurat_edges() -> Array:
    """Return the half-widths, widest first, of layers of equal area under exp(-x^2 / 2)."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    return np.array([*edges, 0.0])


_EDGES = _ziggurat_edges()
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


@inline
def normal(stream: Array) -> float:
    """Draw a standard normal by the ziggurat method."""
    while True:
        word = bits(stream)
        layer = np.int64(word & np.uint64(_LAYERS - 1))
        value = (np.int64(word) >> 11) * 2.0**-52 * _EDGES[layer]
        if abs(value) < _EDGES[layer + 1]:
            return value
        if layer == 0:
            while True:
                excess = -math.log(uniform(stream)) / _TAIL
                if -2 * math.log(uniform(stream)) > excess * excess:
                    return math.copysign(_TAIL + excess, value)
        height = _HEIGHTS[layer] + uniform(stream) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        if height < math.exp(-value * value / 2):
            return value


@inline
def gamma(stream: Array, shape: float) -> float:
    """Draw from a gamma distribution of rate 1 (Marsaglia and Tsang, 2000)."""
    boost = uniform(stream) ** (1 / shape) if shape < 1 else 1.0
    centre = (shape + 1 if shape < 1 else shape) - 1 / 3
    while True:
        draw = normal(stream)
        root = 1 + draw / math.sqrt(9 * centre)
        cube = root * root * root
        if cube > 0 and math.log(uniform(stream)) < draw * draw / 2 + centre * (1 - cube + math.log(cube)):
            return boost * centre * cube
