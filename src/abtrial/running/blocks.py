"""Variants that would slow each other take turns, a block of trials at a time."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from abtrial.analysis.choices import roles
from abtrial.model.catalog import checks_of
from abtrial.model.checks import TIME_CHECKS
from abtrial.model.experiment import Experiment, Variant
from abtrial.model.run import Trial
from abtrial.providers.provider import provider_of


def takes_turns(experiment: Experiment, rehearsal: bool) -> bool:
    """When load is set, or time is gated and two variants use one machine of the team's own."""
    if experiment.sets_load:
        return True
    gated = {*roles(checks_of(experiment), experiment.analysis), *experiment.analysis.thresholds}
    if rehearsal or gated.isdisjoint(TIME_CHECKS):
        return False
    hosts = list(filter(None, map(_own_host, experiment.variants.values())))
    return len(set(hosts)) < len(hosts)


def _own_host(variant: Variant) -> str | None:
    """Two ports of one machine share its processors. A vendor or a cloud has enough for all."""
    provider = provider_of(variant)
    if provider.cloud:
        return None
    host = urlsplit(provider.url_of(variant)).hostname
    if host == urlsplit(provider.default_url).hostname:
        return None
    return "localhost" if host in ("127.0.0.1", "::1") else host


def in_blocks(experiment: Experiment, trials: Sequence[Trial]) -> list[list[Trial]]:
    """Each block is one variant's, and as large as its load, but for that variant's last.

    All variants advance at one pace, so drift hits them alike. Ties go by the plan's random order.
    """
    placed, position = [], {trial: n for n, trial in enumerate(trials)}
    for variant in experiment.variants:
        own, load = [t for t in trials if t.variant == variant], experiment.load_of(variant)
        for start in range(0, len(own), load):
            block = own[start : start + load]
            placed.append(((start + len(block) / 2) / len(own), position[block[0]], block))
    return [block for _, _, block in sorted(placed, key=lambda each: each[:2])]
