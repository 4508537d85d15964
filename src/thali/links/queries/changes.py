"""From new data, or ids to forget, to a changed record."""

from dataclasses import replace

import numpy as np

from thali.data.containers import Links
from thali.data.ids import Vocabulary
from thali.data.items import SideColumn, SideTable
from thali.errors import InputError, counted, examples, option
from thali.links.queries.growth import NewCells, with_cells, with_fewer
from thali.links.record.change import Renumbering
from thali.links.record.contacts import ContactLog
from thali.links.record.graph import NON_LINK, OUT, RELATION
from thali.links.record.model import LinkRecord
from thali.links.record.timeline import note_strays
from thali.numerics.arrays import Array


def with_links(record: LinkRecord, links: Links) -> LinkRecord:
    """Take in more links and non-links, and the nodes that are new among them."""
    graph = record.graph
    if not graph.symmetric and not links.directed and not links.bipartite:
        kind = option("directed" if graph.directed else "bipartite", True)
        raise InputError(f"The new links were read without a direction, which this graph needs. Read them with {kind}.")
    if links.value is not None:
        links = links._subset(np.flatnonzero(links.value))
    relations = _relations(record, links)

    if record.targets is None:
        given = links.nodes if links.targets is None else links.nodes.extended(links.targets)
        nodes, targets = record.nodes.joined_by(given), None
    else:
        nodes = record.nodes.joined_by(links.nodes if links.bipartite else links.nodes.take(np.unique(links.source)))
        targets = record.targets.joined_by(links.targets or links.nodes.take(np.unique(links.target)))
    change = Renumbering.adding(graph, len(nodes) - len(record.nodes), len(targets or ()) - len(record.targets or ()))

    of_sources = nodes.encode(links.nodes.ids)
    of_targets = (targets or nodes).encode((links.targets or links.nodes).ids) + np.int32(change.n_sources or 0)
    ends = of_sources[links.source], of_targets[links.target - len(links.nodes) * links.bipartite]
    links = replace(links, source=ends[0], target=ends[1])
    links = links._subset(rows := np.flatnonzero(ends[0] != ends[1]))  # read as two sides, an id may be on both
    is_link = np.ones(len(links), bool) if links.value is None else links.value > 0
    cells = NewCells(links.source, links.target, relations[rows], is_link, _unseen(record, change, links))
    _refuse_unlinking(record, change, cells)
    record = replace(with_cells(record, change, cells), nodes=nodes, targets=targets)
    if cells.log is not None and record.timeline is not None:
        note_strays(cells.log, record.timeline.now, record.timeline.period)
    return record


def without_nodes(record: LinkRecord, nodes: Array, listed: SideTable | None) -> LinkRecord:
    """Remove some nodes and, unless their table has `listed` them, the targets that only those had."""
    change = Renumbering.removing(record.graph, np.append(nodes, _only_theirs(record, nodes, listed)))
    if not len(change.graph(record.graph).neighbours.indices):
        raise InputError("Without these nodes the graph has no link. Delete the model instead.")
    of_sources, of_targets = map(np.flatnonzero, np.split(change.new >= 0, [len(record.nodes)]))
    targets = None if record.targets is None else record.targets.take(of_targets)
    return replace(with_fewer(record, change), nodes=record.nodes.take(of_sources), targets=targets)


def _only_theirs(record: LinkRecord, nodes: Array, listed: SideTable | None) -> Array:
    if record.targets is None:
        return nodes[:0]
    known, first = record.known_cells, len(record.nodes)
    targets, counts = np.unique(known.take(nodes[nodes < first]).indices, return_counts=True)
    targets = targets[counts == known.sizes[targets]]
    return targets if listed is None else targets[record.targets.take(targets - first).positions_in(listed.ids) < 0]


def table_without(table: SideTable, gone: Vocabulary, every: Vocabulary) -> SideTable:
    """Leave out some nodes' rows, and their ids in any column that mostly holds nodes' ids, such as a manager's."""

    def cleared(column: SideColumn) -> SideColumn:
        if not holds_ids(column, every):
            return column
        return replace(column, cells=column.cells.where((gone.positions(column.texts) < 0)[column.cells.indices]))

    return SideTable(table.ids, tuple(map(cleared, table.columns))).without(gone)


def holds_ids(column: SideColumn, every: Vocabulary) -> bool:
    return bool(2 * np.count_nonzero(every.positions(column.texts) >= 0) > len(column.texts))


def _relations(record: LinkRecord, links: Links) -> Array:
    if links.relations is None or links.relation is None:
        if len(record.relations or ()) > 1:
            raise InputError(f"This model has several relations, so the new links need a column {option('relation')}.")
        return np.zeros(len(links), np.int32)
    if record.relations is None:
        raise InputError(f"This model's data had no relations. Read the new links with {option('relation', False)}.")
    relations = links.relations.positions_in(record.relations)[links.relation]
    if (relations < 0).any():
        unknown = examples(links.relations.take(np.unique(links.relation[relations < 0])))
        raise InputError(f"A relation that the model has not learned ({unknown}) needs a new fit.")
    return relations


def _unseen(record: LinkRecord, change: Renumbering, links: Links) -> ContactLog | None:
    """Return the contacts that a dated model has not counted yet."""
    timeline, log = record.timeline, ContactLog.of(links)
    if timeline is None or log is None:
        return None
    if log.has_dates != timeline.contacts.has_dates:
        kind = "numbers" if log.has_dates else "dates"
        raise InputError(f"The new links' times must be {kind}, as the graph's are.")
    return log.unseen_in(change.contacts(timeline.contacts))


def _refuse_unlinking(record: LinkRecord, change: Renumbering, cells: NewCells) -> None:
    sources, targets, relations = (column[~cells.is_link] for column in cells[:3])
    if not len(sources):
        return
    known = change.both_ends(record.known_cells).take(sources)
    cell = known.owners()
    is_same = (known.indices == targets[cell]) & (known.data // RELATION == relations[cell])
    if len(clashes := cell[is_same & (known.data & (OUT | NON_LINK) == OUT)]):
        source = record.nodes.label(change.old[sources[clashes[0]]])
        raise InputError(
            f"The new data denies {counted(len(clashes), 'link')} that the model has (the first is from {source}). "
            "Removing a link needs a new fit."
        )
