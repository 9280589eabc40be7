from abtrial.explain.changes import setting_changes as differences  # noqa: F401  # MOVED
