"""Reproduce both papers, as far as the data allows."""

from benchmarks import paper_features, paper_flid
from benchmarks.common import main

if __name__ == "__main__":
    main(*paper_flid.PARTS, *paper_features.PARTS)
