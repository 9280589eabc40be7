"""Turn transcripts that were recorded elsewhere into a run."""
