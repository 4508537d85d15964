"""Reading links."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thali.data.containers import Contacts, Links, times_of
from thali.data.graphs import Edges, as_edges
from thali.data.ids import Ids, Vocabulary, compact
from thali.data.names import with_names
from thali.data.reading import Like, Reading, following
from thali.data.tables import headers
from thali.data.tables.roles import Column, Columns, Role, locate
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.errors import InputError, NoDataError, Remark, Tally, collect_notes, counted, examples, option, shown, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import run_starts
from thali.numerics.sorting import sort_keys, stable_sort


def read_links(
    data: Any,
    *,
    source: Column = None,
    target: Column = None,
    relation: Column = None,
    value: Column = None,
    directed: bool | None = None,
    bipartite: bool | None = None,
    time: Column = None,
    placeholders: Ids | None = None,
    names: Any = None,
    name_column: Columns = None,
    merge_case: bool = False,
    query: str | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    day_first: bool | None = None,
    like: Any = None,
) -> Links:
    """Read a graph from a path, a frame, (source, target) rows, an adjacency matrix or a NetworkX graph.

    `source`, `target`, `relation`, `value` and `time` take a column's name or its position from 0. `value` holds 1
    for a link, 0 or -1 for a known non-link, and nothing where it is unknown. A graph is directed if it has relations,
    and bipartite if its sources and targets never overlap, unless `directed` or `bipartite` says otherwise. `names`
    is a mapping or a side file of node names, and `query` reads from a database's URL. `placeholders` lists the ids
    that mean none, and `like` is a model or an earlier graph whose reading to follow. docs/input.md has the details.
    """
    if isinstance(data, Links):
        return _named(data, names, encoding, name_column)
    if (like := Like.of(like)) and directed is None and bipartite is None:  # a part cannot show the graph's kind
        kind = like.reading.facts.get("graph", "").partition(",")[0]
        directed, bipartite = kind == "directed", kind == "bipartite" or "user" in like.ids
    if directed and bipartite:
        both = f"{option('directed')} and {option('bipartite')}"
        raise InputError(f"A bipartite graph's links have no direction. Pass only one of {both}.")
    with collect_notes() as notes:
        roles = {
            "source": Role(source, headers.SOURCE, required=True),
            "target": Role(target, headers.TARGET, required=True),
            "relation": Role(relation, headers.RELATION),
            "value": Role(value, headers.VALUE),
            "time": Role(time, headers.TIME),
        }
        roles = following(like, roles)
        options: dict[str, Any] = {"merge_case": merge_case, "placeholders": placeholders, "like": like}
        opener = partial(open_sheet, roles=roles, sep=sep, encoding=encoding, query=query, **options)
        graph = as_edges(data, opener, roles, directed, bipartite)
        open_sheet(graph.sheet, **options)  # edges that were made of a matrix or a graph take the same options
        table = Table(graph.sheet, roles, locate(graph.sheet, roles, header))
        links, rows = _number_nodes(table, graph)
        links = _named(_merge_cells(table, links, rows, day_first), names, encoding, name_column)
    relations = f", {counted(len(links.relations), 'relation')}" if links.relations else ""
    facts = table.summary() | {"graph": links._kind + relations}
    reading = Reading.of(data, facts, graph.sheet.choices).finding(repr(links)[1:-1], times_of(links))
    return replace(links, reading=reading.noting(notes, data, names))


def _named(links: Links, names: Any, encoding: str | None, column: Columns) -> Links:
    if names is False or (names is None and column is None):
        return links
    named = with_names(links.nodes.extended(links.targets) if links.targets else links.nodes, names, encoding, column)
    found = {str(node): name for node, name in zip(named, named.names or (), strict=True) if name}
    if links.targets is None:
        return replace(links, nodes=links.nodes.named(found))
    shared = (links.nodes.positions_in(links.targets) >= 0).any()  # then the names are taken to be the targets'
    return replace(links, nodes=links.nodes if shared else links.nodes.named(found), targets=links.targets.named(found))


def _number_nodes(table: Table, graph: Edges) -> tuple[Links, Array]:
    """Decide the kind of graph, and return a cell for each complete row, with those rows."""
    nodes, ends = table.sheet.ids(table["source"], table["target"], role="node")
    source, target = ends[: len(table)], ends[len(table) :]
    present = {"source": source >= 0, "target": target >= 0}
    relations, relation = table.ids("relation") if "relation" in table else (None, None)
    rows = np.flatnonzero(table.complete_rows(present if relation is None else present | {"relation": relation >= 0}))
    source, target = source[rows], target[rows]
    if relations is not None and relation is not None:
        relations, relation = compact(relations, relation[rows])
    bipartite, directed = _is_bipartite(table, graph, source, target, len(nodes)), graph.directed
    if bipartite:
        nodes, source = _side(table, "source", rows, graph.nodes)
        targets, target = _side(table, "target", rows, graph.targets)
        target += len(nodes)
    else:
        targets = None
        if graph.nodes is not None:
            nodes, ends = table.sheet.ids(table["source"][rows], table["target"][rows], graph.nodes, noting=False)
            nodes = table.sheet.as_before(nodes, "node")
        else:
            nodes, ends = compact(nodes, np.concatenate([source, target]))
        source, target = ends[: len(rows)], ends[len(rows) : 2 * len(rows)]
    directed = not bipartite and (relations is not None if directed is None else directed)
    links = Links(source=source, target=target, nodes=nodes, targets=targets, directed=bool(directed))
    return replace(links, relation=relation, relations=relations), rows


def _side(table: Table, role: str, rows: Array, every: Any) -> tuple[Vocabulary, Array]:
    nodes, positions = table.sheet.ids(table[role].gather(rows), *([] if every is None else [every]), noting=False)
    return table.sheet.as_before(nodes, role), positions[: len(rows)]


def _is_bipartite(table: Table, graph: Edges, source: Array, target: Array, n_nodes: int) -> bool:
    """Decide, unless the caller has, whether sources and targets are two kinds of node, and say what was assumed."""
    ends = [table.labels[table.found[role]] for role in ("source", "target")]
    cause = None
    if graph.bipartite is None and not graph.directed:
        is_source = np.zeros(n_nodes, bool)
        is_source[source] = True
        if headers.plain(ends[0]) in headers.USER and headers.plain(ends[1]) in headers.ITEM:
            cause = f"{shown(ends[0])} and {shown(ends[1])} name two kinds of node"
        elif not is_source[target].any():
            cause = "no source is a target"
    if cause:
        remedy = f"If not, pass {option('bipartite', False)}."
        warn(Remark(f"{table.name}: {cause}, so the graph was read as bipartite", remedy=remedy))
    elif not graph.bipartite and graph.directed is None and "relation" not in table:
        remedy = f"If they have a direction, pass {option('directed', True)}."
        warn(Remark(f"{table.name}: links were read as undirected", remedy=remedy))
    return bool(cause or graph.bipartite)


def _values(table: Table, rows: Array) -> Array | None:
    if "value" not in table:
        if spare := table.spare():
            text = f"{table.name}: did not use {counted(len(spare), 'column')}, so every row is a link"
            remedy = f"{option('value')} and {option('relation')} can name a column."
            warn(Remark(text, examples(table.labels[at] for at in spare), remedy))
        return None
    remedy = "It must be 1 (a link), 0 or -1 (no link) or blank (unknown); if it is a weight, pass "
    remedy += option("value", False)
    numbers = table.numbers("value", remedy)[rows]
    if len(wrong := rows[~(np.isin(numbers, (-1, 0, 1)) | np.isnan(numbers))]):
        raise table.error(wrong[0], f"the value {shown(table['value'][int(wrong[0])])} cannot be read. {remedy}")
    return None if (numbers == 1).all() else (numbers > 0).astype(np.int8) - (numbers <= 0)


def _merge_cells(table: Table, links: Links, rows: Array, day_first: bool | None) -> Links:
    """Sort the cells, drop self-loops, and make one cell of each that is listed twice."""
    value, time = _values(table, rows), table.times(day_first)
    loops = links.source == links.target
    table.leave_out(rows[loops if value is None else loops & (value != 0)], "with a self-loop", ["source", "target"])
    source, target = links.source, links.target
    if not links.directed:
        source, target = np.minimum(source, target), np.maximum(source, target)
    if len(links.relations or "1") * links.n_nodes**2 >= 2**63:
        remedy = f"Pass {option('relation', False)}."
        raise InputError(f"{table.name} has too many relations for its {links.n_nodes:,} nodes. {remedy}")
    keys = source.astype(np.int64) if links.relation is None else links.relation * np.int64(links.n_nodes) + source
    kept = np.flatnonzero(~loops)
    order, keys = stable_sort((keys * links.n_nodes + target)[kept])
    kept, first = kept[order], run_starts(keys)
    starts = np.flatnonzero(first)
    if not len(kept) or (value is not None and not (value[kept] > 0).any() and not table.like):
        cause = "no value is 1" if len(kept) else "every row is a self-loop"
        raise NoDataError(f"{table.name} has no link: {cause}.")
    is_link = True if value is None else value[kept] > 0
    if value is not None:
        least, most = np.minimum.reduceat(value[kept], starts), np.maximum.reduceat(value[kept], starts)
        if len(clashes := np.flatnonzero(most - least == 2)):
            cell = kept[keys == keys[starts[clashes[0]]]]
            yes, no = rows[cell[value[cell] > 0][0]], rows[cell[value[cell] < 0][0]]
            remedy = "Correct one" + (
                "" if links.directed or links.bipartite else f", or pass {option('directed', True)}"
            )
            raise table.error(no, f"this non-link disagrees with a link ({table.example(np.array([yes]))}). {remedy}")
        value = np.where(most > 0, most, least)
    if len(repeats := np.sort(rows[kept[~first]])):
        how = "" if links.directed or links.bipartite else ", either way round"
        warn(Tally(f"{table.name}: merged", len(repeats), "row", f" already listed{how}", table.example(repeats)))
    if time is not None:
        time, cell = time.rechunk().gather(rows[kept]), np.cumsum(first, dtype=np.int32) - 1
        is_reversed = (source != links.source)[kept]
        ranks = time.rank("dense").fill_null(len(time) + 1).to_numpy()
        by_time = np.argsort(sort_keys(cell, ranks, is_reversed))
        dated = by_time[(time.is_not_null().to_numpy() & is_link)[by_time]]
        links = replace(links, contacts=Contacts(cell[dated], time.gather(dated), is_reversed[dated]))
        time = time.gather(by_time[starts])
    kept = kept[starts]
    relation = None if links.relation is None else links.relation[kept]
    return replace(links, source=source[kept], target=target[kept], relation=relation, value=value, time=time)
