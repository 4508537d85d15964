"""Adjacency matrices and NetworkX graphs as lists of edges."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl

from thali.data.ids import is_one
from thali.data.tables.graph_files import WITHOUT_DIRECTION
from thali.data.tables.roles import Roles, filled, find_header, is_number, match_roles
from thali.data.tables.sheet import HEAD, FrameSheet, Sheet, to_series
from thali.data.tables.sources import is_sparse, refuse_forked_child
from thali.data.tables.values import factorize, parse_number, parse_numbers
from thali.errors import InputError, option, shown, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, unpack


@dataclass(frozen=True)
class Edges:
    """A sheet of edges, and what else its input states: its kind, and every node, isolated ones included."""

    sheet: Sheet
    directed: bool | None
    bipartite: bool | None
    nodes: pl.Series | None = None
    targets: pl.Series | None = None


def as_edges(
    data: Any, opener: Callable[[Any], Sheet], roles: Roles, directed: bool | None, bipartite: bool | None
) -> Edges:
    if hasattr(data, "is_directed") and hasattr(data, "edges"):
        refuse_forked_child()
        return _from_networkx(data, "The graph", "a NetworkX graph", directed, bipartite)
    if _is_edge_index(data):
        warn("The data: read an array of two rows as one link in each column.")
        data = np.asarray(data).T
    sheet = opener(data)
    if stated := next((line for line in sheet.preamble if re.match(r"%\s*(bip|a?sym)\b", line)), None):  # KONECT's
        is_bipartite = "bip" in stated[:6]
        bipartite = is_bipartite and not directed if bipartite is None else bipartite
        directed = "asym" in stated[:7] and not bipartite if directed is None else directed
    if is_sparse(sheet.origin):
        cells = sheet.origin.copy()
        cells.sum_duplicates()
        sides = [pl.Series(np.arange(size) + (sheet.form == "Matrix Market")) for size in cells.shape]
        return _from_matrix(sheet.name, (cells.row, cells.col, cells.data), sides, directed, bipartite)
    if sheet.origin is not None and sheet.form in WITHOUT_DIRECTION:
        edges = _from_networkx(sheet.origin, sheet.name, sheet.form, True, False)
        return Edges(edges.sheet, directed, bool(bipartite), None if bipartite else edges.nodes)
    if sheet.origin is not None:
        return _from_networkx(sheet.origin, sheet.name, sheet.form, directed, bipartite)
    known = find_header(sheet, roles)
    if (known and {"source", "target"} <= match_roles(known[0], roles).keys()) or not (matrix := _as_matrix(sheet)):
        return Edges(sheet, directed, bipartite)
    values, sides = matrix
    rows, columns = np.nonzero(values)
    return _from_matrix(sheet.name, (rows, columns, values[rows, columns]), sides, directed, bipartite)


def _is_edge_index(data: Any) -> bool:
    """Tell an array of shape (2, links), as PyTorch Geometric has, from two rows of source, target and weight."""
    is_array = hasattr(data, "__array__") and not hasattr(data, "columns") and getattr(data, "ndim", 0) == 2
    return is_array and data.shape[0] == 2 and data.shape[1] > 3


def _as_matrix(sheet: Sheet) -> tuple[Array, list[pl.Series]] | None:
    """Recognise rows labelled like the columns, a square with 0s on its diagonal, or bare 0s and 1s."""
    head = [row for row in sheet.head if filled(row)]
    titles = list(takewhile(lambda row: filled(row) == 1, head)) if sheet.is_file and sheet.header is None else []
    head = head[len(titles) :]
    if not head or len(head[0]) < 3:
        return None
    header, below = (sheet.header, head) if sheet.header is not None else (head[0], head[1:])
    labels = [row[0] for row in below]
    labelled = len(set(labels)) == len(labels) > 1 and labels == header[1 : len(labels) + 1] and len(set(header)) > 2
    flags = {parse_number(cell) for row in head for cell in row if cell} <= {0, 1}
    numbered = sheet.header in (None, [str(at) for at in range(len(header))])
    headed = not labelled and len(set(header)) == len(header) and _is_square(below, len(header))
    if not (
        labelled
        or headed
        or (flags and numbered and len(head) >= 3)
        or (len(header) > 3 and _is_square(head, len(header)))
    ):
        return None
    sheet.note_titles(titles)
    first = sheet.head.index(header) + (labelled or headed) if sheet.header is None else 0
    columns = [column for column in sheet.columns(first) if column.null_count() < len(column)]
    parsed = [parse_numbers(column) for column in columns[labelled:]]
    for column, (_, bad) in zip(columns[labelled:], parsed, strict=True):
        if len(bad):
            value = shown(column[int(bad[0])])
            raise InputError(f"{sheet.name}, {sheet.place(first + int(bad[0]))}: {value} in a matrix is not a number.")
    values = np.column_stack([numbers for numbers, _ in parsed])
    stated = factorize(columns[0])[1] >= 0 if labelled else ~np.isnan(values).all(axis=1)
    values = np.nan_to_num(values[stated])
    if (labelled or headed) and len(values) != values.shape[1]:
        raise InputError(f"{sheet.name} starts like an adjacency matrix, but has {len(values):,} rows for its columns.")
    if labelled:
        return values, [columns[0].filter(stated)] * 2
    if headed:
        ids = pl.Series(header)
        return values, [ids if sheet.is_file or not all(map(str.isdecimal, header)) else ids.cast(pl.Int64)] * 2
    return values, [pl.Series(np.arange(size)).cast(pl.String if sheet.is_file else pl.Int64) for size in values.shape]


def _is_square(rows: list[list[str]], width: int) -> bool:
    """Judge by the first rows, which is all of them in a small table."""
    if len(rows) != width and not HEAD - 1 <= len(rows) < width:
        return False
    return all(
        len(row) == width and parse_number(row[at]) == 0 and all(map(is_number, row)) for at, row in enumerate(rows)
    )


def _from_matrix(
    name: str, cells: tuple[Array, Array, Array], sides: list[pl.Series], directed: bool | None, bipartite: bool | None
) -> Edges:
    rows, columns, values = cells
    if not (values >= 0).all():
        remedy = f"List such cells, with {option('value')}."
        raise InputError(f"{name}: an adjacency matrix cannot hold negative numbers or NaN. {remedy}")
    if not np.isin(values, (0, 1)).all():
        warn(f"{name}: the matrix's weights were not used. Every cell above 0 is a link.")
    rows, columns = rows[values > 0], columns[values > 0]
    if len(sides[0]) != len(sides[1]):
        if bipartite is False or directed:
            raise InputError(f"{name}: a matrix that is not square can only be a bipartite graph.")
        bipartite = True
    if not (bipartite or directed or (rows <= columns).all() or (rows >= columns).all()):
        if len(lone := np.setdiff1d(pack(rows, columns), pack(columns, rows), assume_unique=True)):
            a, b = (shown(sides[0][int(ends[0])]) for ends in unpack(lone))
            raise InputError(
                f"{name}: the matrix is not symmetric: it links {a} to {b}, but not back. Pass "
                f"{option('directed', True)}, or {option('bipartite', True)} if its rows and columns are two kinds."
            )
        rows, columns = rows[rows <= columns], columns[rows <= columns]
    edges = pl.DataFrame({"source": sides[0].gather(rows), "target": sides[1].gather(columns)})
    return Edges(FrameSheet(edges, name, "an adjacency matrix"), bool(directed), bool(bipartite), *sides)


def _from_networkx(graph: Any, name: str, form: str, directed: bool | None, bipartite: bool | None) -> Edges:
    """Edge attributes become columns. The node attribute `bipartite`, 0 or 1, gives the sides, as in NetworkX."""
    edges = list(graph.edges(data=True))
    side = dict(graph.nodes(data="bipartite"))
    two_sided = set(side.values()) == {0, 1}
    directed = graph.is_directed() and not bipartite if directed is None else directed
    bipartite = two_sided and not directed if bipartite is None else bipartite
    if bipartite and not two_sided:
        side = dict.fromkeys(graph, 1) | {source: 0 for source, _, _ in edges}
    if bipartite:
        if within := [(a, b) for a, b, _ in edges if side[a] == side[b]]:
            raise InputError(
                f"The edge {shown(within[0])} joins two nodes of one side. Give every node the attribute 'bipartite', "
                f"0 or 1, or pass {option('bipartite', False)}."
            )
        edges = [(b, a, attributes) if side[a] else (a, b, attributes) for a, b, attributes in edges]
    elif directed and not graph.is_directed():
        edges += [(b, a, attributes) for a, b, attributes in edges]

    def ids(nodes: Any) -> pl.Series:
        return to_series([node if is_one(node) else str(node) for node in nodes])

    keys = dict.fromkeys(key for _, _, attributes in edges for key in attributes)
    columns = {str(key): to_series([attributes.get(key) for _, _, attributes in edges]) for key in keys}
    columns |= {"source": ids(edge[0] for edge in edges), "target": ids(edge[1] for edge in edges)}
    sides = [ids(node for node in graph if side[node] == which) for which in (0, 1)] if bipartite else [ids(graph)]
    return Edges(FrameSheet(pl.DataFrame(columns), name, form), directed, bipartite, *sides)
