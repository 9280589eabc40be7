"""The Prefect tasks: a trial's five stages, and `analyze`. Each wraps a plain function."""
