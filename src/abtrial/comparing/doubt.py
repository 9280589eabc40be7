"""Moved."""

from abtrial.analysis.doubt import Rereading, rereadings  # noqa: F401  # MOVED
