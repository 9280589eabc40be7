"""The records that every other package shares. The only library that they need is pydantic.

Start with `experiment`, `variant` and `seed` (what is run), then `run`, `transcript` and `results`.
"""
