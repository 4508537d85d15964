"""What all models share: settings, the running of a fit, and the file format."""
