"""Fitting and querying on Ray. Scheduling, transport and recovery are Ray's own."""

from thali.cluster.dataset import ParquetDataset

__all__ = ["ParquetDataset"]
