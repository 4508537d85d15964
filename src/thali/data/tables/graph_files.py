"""Files in the formats of graphs and matrices, each read by the library that owns it."""

import io
import re
from pathlib import Path
from typing import Any

from thali.errors import InputError, import_extra

_COMMENTS = rb"(?:\s*+[#%][^\n]*+)*+\s*+"
_SIGNATURES = {
    "Matrix Market": rb"(?i)%%MatrixMarket",
    "GraphML": rb"(?s)\s*+(?=<).*?<graphml\b",
    "GEXF": rb"(?s)\s*+(?=<).*?<gexf\b",
    "GML": _COMMENTS + rb"(?:(?:Creator|Version)\b[^\n]*+\s*+)*+graph\s*+\[",
    "Pajek": rb"(?i)" + _COMMENTS + rb"\*(?:vertices\s+\d|network\b)",
    "NetworkX edge list": _COMMENTS + rb"(?:\S++ \S++ \{\}\s++)*+\S++ \S++ \{'[^\n]*\}\s*$",
}
WITHOUT_DIRECTION = ("NetworkX edge list", "adjacency list")  # whose files do not say whether links have one


def graph_format(text: bytes, name: str) -> str | None:
    if ".adjlist" in Path(name.lower()).suffixes:
        return "adjacency list"
    return next((form for form, start in _SIGNATURES.items() if re.match(start, text[:10_000], re.MULTILINE)), None)


def parse_graph(text: bytes, name: str, form: str) -> Any:
    """Return a SciPy matrix for Matrix Market, and a NetworkX graph for any other format."""
    library = import_extra("scipy.io" if form == "Matrix Market" else "networkx", "graphs")
    try:
        if form == "Matrix Market":
            return import_extra("scipy.sparse", "graphs").coo_array(library.mmread(io.BytesIO(text), spmatrix=False))
        return _labelled(library, _parse(library, text.decode(), form))
    except Exception as error:  # these parsers raise whatever a bad line leads to
        raise InputError(f"Cannot read {name} as {form}: {str(error)[:200] or type(error).__name__}") from error


def _parse(networkx: Any, text: str, form: str) -> Any:
    if form in ("GraphML", "GEXF"):
        return getattr(networkx, f"read_{form.lower()}")(io.StringIO(text))
    if form == "GML":
        return networkx.parse_gml(text, label=None)
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith(("#", "%"))]
    if form == "Pajek":
        return networkx.parse_pajek(lines)
    parse = networkx.parse_adjlist if form == "adjacency list" else networkx.parse_edgelist
    return parse(lines, comments="\0", create_using=networkx.MultiDiGraph)  # a # inside a line is part of an id


def _labelled(networkx: Any, graph: Any) -> Any:
    """Call nodes by their labels where those tell them apart. GML's `value` is a weight, not a sign."""
    for _, _, attributes in graph.edges(data=True):
        attributes.pop("id", None)
        if "value" in attributes:
            attributes["weight"] = attributes.pop("value")
    labels = {node: str(label) for node, label in graph.nodes(data="label") if label is not None}
    return networkx.relabel_nodes(graph, labels if len(set(labels.values())) == len(graph) else str)
