"""Link prediction: which pairs of a graph are likeliest to be linked, and why."""

from thali.links.default import LinkModel
from thali.links.lfrm import LFRM
from thali.links.medlfrm import MedLFRM

__all__ = ["LFRM", "LinkModel", "MedLFRM"]
