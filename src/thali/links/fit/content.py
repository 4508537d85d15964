"""Which columns and names of a graph's nodes tell which of them are linked alike."""

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.features.item_content import ItemContent
from thali.links.fit.inputs import GraphData
from thali.links.queries.changes import holds_ids
from thali.links.record.graph import BOTH, IN, OUT, Graph


def learn_content(inputs: GraphData, graph: Graph) -> dict[int, ItemContent]:
    """Return the content of each side that has any, by the way of the links that lead to that side."""
    links, tables = inputs.links, inputs.tables
    if links.targets is None:
        sides = {BOTH: (links.nodes, 0, tables["items"])}
    else:
        sides = {OUT: (links.targets, len(links.nodes), tables["items"]), IN: (links.nodes, 0, tables["sources"])}
    found = {}
    for way, (ids, first, table) in sides.items():
        if table is None and ids.names is None:
            continue
        rows = graph.neighbours.take(np.arange(first, first + len(ids)))
        behaviour = rows.matrix(graph.n_nodes, np.maximum(rows.sizes, 1).astype(np.float32).repeat(rows.sizes) ** -0.5)
        table = None if table is None else _without_ids(table, links.nodes.extended(links.targets or links.nodes))
        if (content := ItemContent.learn(ids, table, behaviour, rows.sizes)) is not None:
            found[way] = content
    return found


def _without_ids(table: SideTable, every: Vocabulary) -> SideTable:
    """Content keeps hashes of its texts, from which a forgotten node's id could not be taken out."""
    return SideTable(table.ids, tuple(column for column in table.columns if not holds_ids(column, every)))
