"""Run folders, and the lake: the Parquet record of every run, with the views over it.

`lake` is the way in. It reads through a `snapshot` and publishes through a `revision`.
"""
