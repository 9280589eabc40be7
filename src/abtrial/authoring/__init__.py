"""Scaffold experiments, draft seeds, and validate seeds and models before a run."""
