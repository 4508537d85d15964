"""What is asked of a fitted record, on positions: lists, reasons and newcomers."""
