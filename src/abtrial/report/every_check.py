"""Moved."""

from abtrial.report.terminal import print_breakdowns as print_parts  # noqa: F401  # MOVED
from abtrial.report.terminal import print_every_check  # noqa: F401  # MOVED
