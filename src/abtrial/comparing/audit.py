"""Moved."""

from abtrial.analysis.audit import drawing_order  # noqa: F401  # MOVED
