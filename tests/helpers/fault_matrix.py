"""The rule that every fault matrix tests: no fault buys a pass, and one costs no clear gain."""

import random
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import chain, count, islice, product
from typing import NamedTuple

from abtrial.analysis.choices import CompareOptions
from abtrial.analysis.gate import gate
from abtrial.comparing.runs import compare_run
from abtrial.errors import InputError

ARMS = ("control", "variant")
WORLDS = {"same": (0.5, 0.5), "worse": (0.9, 0.15), "gain": (0.1, 0.95)}
"""Each arm's chance to pass."""
RATES = {"low": 0.1, "high": 0.7}


class Case(NamedTuple):
    fault: str | None
    world: str
    arms: tuple[str, ...] = ARMS
    rate: str = "low"
    """A key of `RATES`, or `one` for a single trial."""
    rng: int = 0

    def hits(self, trials):
        """How many of an arm's trials get the fault."""
        return 1 if self.rate == "one" else round(RATES[self.rate] * trials)


class Passes(NamedTuple):
    ship: bool = False
    gate: bool = False
    threshold: bool = False
    """The gate, with the variant's mean required to be 0.75."""

    @classmethod
    def of(cls, lake, comparison):
        choices = CompareOptions(minimum={"reward": 0.75}, bayes="closed-form")
        bounded = compare_run(lake, comparison.run_id, choices)
        return cls(comparison.verdicts["variant"] == "ship", _opens(comparison), _opens(bounded))


def _opens(comparison):
    try:
        return gate(comparison).exit_code == 0
    except InputError:
        return False


@dataclass
class Matrix:
    faults: Collection[str]
    play: Callable[[Case], tuple[Passes, str]]
    """Gives what passes, and a line on what was played."""
    _clean: dict[str, Passes] = field(default_factory=dict)

    def without_faults(self, world):
        if world not in self._clean:
            self._clean[world] = self.play(Case(None, world))[0]
        return self._clean[world]

    def violation(self, case):
        """How the case breaks the rule, if it does."""
        passes, told = self.play(case)
        if case.world == "gain":
            return None if passes.ship else f"A clear gain does not ship. {told}"
        clean = self.without_faults(case.world)
        bought = [name for name in Passes._fields if getattr(passes, name) > getattr(clean, name)]
        return f"The fault bought: {', '.join(bought)}. {told}" if bought else None

    def cases(self, rng=0):
        """Every fault in each arm and both, at both rates, in both worlds; and once in a gain."""
        places = [ARMS[:1], ARMS[1:], ARMS]
        spoilt = product(self.faults, ("same", "worse"), places, RATES)
        gains = product(self.faults, ["gain"], places[:2], ["one"])
        listed = [Case(*fields, rng) for fields in (*spoilt, *gains)]
        return random.Random(rng).sample(listed, len(listed))

    def benchmark(self, wanted=None):
        """Play so many cases, or each once. Gives the number that broke the rule."""
        whole = len(self.cases())
        wanted, broken = wanted or whole, 0
        for world in WORLDS:
            print(f"{world}, without faults: {self.without_faults(world)}", flush=True)
        for case in islice(chain.from_iterable(map(self.cases, count())), wanted):
            if told := self.violation(case):
                broken += 1
                print(told, flush=True)
        print(f"{broken} of {wanted} cases broke the rule (target: none)")
        print(f"{len(self.faults)} faults; each {whole} cases cover the whole matrix")
        return broken
