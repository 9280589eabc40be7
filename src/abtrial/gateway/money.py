"""What tokens cost, and what a run has spent."""

import os
import re
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from filelock import FileLock

from abtrial.files.places import write_whole
from abtrial.model.endpoint import first_party_id
from abtrial.model.experiment import LongPromptPrice, Price, Rates
from abtrial.model.transcript import Usage
from abtrial.store.folder import RunFolder

# What genai-prices 0.4.0 lacks, at the list prices that Claude Code 2.1.358 applies.
UNLISTED = {
    "claude-opus-5-6": Price(input=4, output=20, cache_read=0.2),
    "claude-sonnet-5-6": Price(input=2, output=10, cache_read=0.1),
}
DEAREST = Price(input=15, output=75)
"""What a model of unknown price counts as toward a cap. Its cost is recorded as unknown."""
WEB_SEARCH_USD = 0.01


def price_of(model: str, overrides: Mapping[str, Price]) -> Price | None:
    undated = re.sub(r"-\d{8}$|-\d{4}-\d\d-\d\d$|\[1m\]$", "", model)
    given = overrides.get(model) or overrides.get(undated) or UNLISTED.get(undated)
    if found := given or (_listed(model) or _listed(undated) if model else None):
        return found
    first_party = first_party_id(model)
    return price_of(first_party, overrides) if first_party != model else None


@lru_cache(maxsize=256)
def _listed(model: str) -> Price | None:
    """From the data inside `genai-prices`. A reseller is known by how it spells the model's id."""
    import genai_prices

    seller = "openrouter" if "/" in model else "aws" if "anthropic." in model else None
    try:
        listed = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=seller)
    except LookupError:
        return None
    found = {kind: getattr(listed.model_price, f"{kind}_mtok", None) for kind in Rates.model_fields}
    if found["input"] is None or found["output"] is None:
        return None
    rates: dict[str, Any] = {kind: found["input"] if r is None else r for kind, r in found.items()}
    tiers = {kind: rate.tiers[-1] for kind, rate in rates.items() if getattr(rate, "tiers", None)}
    base: dict[str, Any] = {kind: float(getattr(r, "base", r)) for kind, r in rates.items()}
    if not tiers:
        return Price(**base)
    dearer = base | {kind: float(tier.price) for kind, tier in tiers.items()}
    above = min(tier.start for tier in tiers.values())
    return Price(**base, long_prompt=LongPromptPrice(above=above, **dearer))


def prompt_tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens


def rates_for(price: Price, usage: Usage) -> Rates:
    """Those of one request, which depend on the length of its prompt."""
    long = price.long_prompt
    return long if long and prompt_tokens(usage) > long.above else price


def cost(rates: Rates, usage: Usage, hour_writes: int = 0) -> float:
    """`hour_writes` is the part of the cache writes that lasts an hour, at 1.6 times the price."""
    read = rates.input / 10 if rates.cache_read is None else rates.cache_read
    write = rates.input * 1.25 if rates.cache_write is None else rates.cache_write
    millionths = (
        usage.input_tokens * rates.input
        + usage.output_tokens * rates.output
        + usage.cache_read_tokens * read
        + (usage.cache_write_tokens + 0.6 * hour_writes) * write
    )
    return millionths / 1e6


class SpendLedger:
    """Each process that ever spent on a run keeps its own total in a file of its own.

    Beside it, under a lock that ends with the process, is an estimate for its requests in flight.
    If the process dies, the next ledger counts that as spent.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._file = folder.path / "spend" / f"{uuid.uuid4().hex}.usd"
        self._alive = FileLock(self._file.with_suffix(".lock"), thread_local=False)
        self._ours = 0.0
        self._in_flight: dict[object, float] = {}
        self._lock, self._spending = threading.Lock(), threading.Lock()
        for held in self._file.parent.glob("*.held"):
            with suppress(OSError), FileLock(held.with_suffix(".lock"), blocking=False):
                held.rename(held.with_suffix(".unanswered.usd"))

    def reserve(self, request: object, usd: float) -> float:
        """Gives what this process's other requests in flight may come to."""
        with self._lock:
            if not self._alive.is_locked:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._alive.acquire()
            others = sum(self._in_flight.values())
            self._in_flight[request] = usd
            self._write_held()
            return others

    def add(self, usd: float, request: object = None) -> None:
        """Count what was spent, in place of what was reserved for the request."""
        if usd:
            with self._spending:
                self._ours += usd
                write_whole(self._file, repr(self._ours))
        with self._lock:
            if self._in_flight.pop(request, None) is not None:
                self._write_held()

    def _write_held(self) -> None:
        """In place, by one write of a fixed size: requests wait for it, and a rename is slow."""
        held = self._file.with_suffix(".held")
        if self._in_flight:
            with os.fdopen(os.open(held, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.write(repr(sum(self._in_flight.values())).ljust(32).encode())
        else:
            held.unlink(missing_ok=True)

    def total(self) -> float:
        others = (path for path in self._file.parent.glob("*.usd") if path != self._file)
        return self._ours + sum(float(path.read_text() or 0) for path in others)
