"""IPM3F's ways to fit, in which users hold binary features."""
