"""This process's limit on open files. Each running trial holds about ten."""

import resource
from contextlib import suppress

WANTED_LIMITS = (65_536, 10_240)
"""Best first. macOS reports no hard limit, and may yet refuse more than 10,240."""


def raise_open_file_limit() -> None:
    """Raise the soft limit, which is 256 on macOS, as far as is useful and allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in WANTED_LIMITS:
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= limit:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
