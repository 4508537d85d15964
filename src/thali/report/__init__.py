"""A page on what a model learned, and its plots as Matplotlib figures. It needs the `report` extra."""

from thali.report.page import write
from thali.report.plots import plot_calibration, plot_comparison, plot_map, plot_progress

__all__ = ["plot_calibration", "plot_comparison", "plot_map", "plot_progress", "write"]
