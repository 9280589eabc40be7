"""Infer the trials that a results file or an import planned and lacks.

Neither states a plan, so a trial that was dropped would otherwise leave no gap.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

from abtrial.errors import InputError

TrialKey = tuple[str, str, Hashable]
"""Variant, seed and repeat."""
_Arm = Mapping[str, set[Hashable]]
"""The repeats that one variant has, by seed."""
MAX_ABSENT = 1_000_000


def absent_trials(found: Iterable[TrialKey]) -> list[tuple[str, str, int]]:
    """Return the absent trials, taking each arm to have planned its usual repeats of every seed."""
    arms: dict[str, dict[str, set[Hashable]]] = {}
    for variant, seed, repeat in found:
        arms.setdefault(variant, {}).setdefault(seed, set()).add(repeat)
    reached = {}
    usual = []
    most: dict[str, int] = {}
    for variant, arm in arms.items():
        reached[variant] = _repeats_reached(arm)
        usual.append(_usual_repeats(reached[variant], arm))
        for seed, repeats in reached[variant].items():
            most[seed] = max(repeats, most.get(seed, 0))
    absent: list[tuple[str, str, int]] = []
    for variant, arm in arms.items():
        # Heavy losses lower an arm's own habit. Another's counts too, if this arm ever reaches it.
        top = max(reached[variant].values())
        planned = max((repeats for repeats in usual if repeats <= top), default=0)
        for seed in most:
            wanted = max(planned, reached[variant].get(seed, 0)) or most[seed]
            for repeat in _free_repeats(arm.get(seed, set()), wanted):
                absent.append((variant, seed, repeat))
            if len(absent) > MAX_ABSENT:
                raise InputError(
                    f"Over {MAX_ABSENT:,} trials are absent. Give every variant the same seeds."
                )
    return absent


def _free_repeats(taken: set[Hashable], wanted: int) -> list[int]:
    """Return the lowest repeat numbers that bring a seed up to `wanted` trials."""
    free: list[int] = []
    repeat = 0
    while len(taken) + len(free) < wanted:
        repeat += 1
        if repeat not in taken:
            free.append(repeat)
    return free


def _repeats_reached(arm: _Arm) -> dict[str, int]:
    """Count each seed's repeats. If they are numbered by seed, a third shows there were three."""
    labels = set().union(*arm.values())
    numbers = {label for label in labels if isinstance(label, int)}
    first = min(numbers, default=0)
    numbered = numbers == labels and max(numbers) - first + 1 == len(numbers)
    if not numbered or 2 * len(numbers) > sum(map(len, arm.values())):
        return {seed: len(repeats) for seed, repeats in arm.items()}
    return {seed: max(numbers & repeats) - first + 1 for seed, repeats in arm.items()}


def _usual_repeats(reached: Mapping[str, int], arm: _Arm) -> int:
    """Return the repeats that most seeds have, or 0 for an arm whose repeats vary by design."""
    repeats, seeds = Counter(reached.values()).most_common(1)[0]
    if 2 * seeds > len(arm):
        return repeats
    if any(reached[seed] > len(arm[seed]) for seed in arm):
        return max(reached.values())
    return 0
