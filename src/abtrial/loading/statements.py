from abtrial.loading.separation.statements import statements_set_apart  # noqa: F401  # MOVED
