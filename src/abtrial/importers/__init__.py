"""Turn transcripts that were recorded elsewhere into a run.

`layout`, `manifest` and `harbor` find the trials, `survey` reads them, and `build` scores them.
"""
