"""Export, mirror and query the lake."""
