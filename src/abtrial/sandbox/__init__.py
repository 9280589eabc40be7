"""Where a trial runs: in a Docker container, or as local processes."""
