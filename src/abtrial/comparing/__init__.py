"""Compare stored runs and results files."""
