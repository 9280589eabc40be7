"""What one request comes to. Every request that left counts toward the caps, answered or not."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from abtrial.gateway.call import USUAL_OUTPUT_TOKENS, Admitted, Call
from abtrial.gateway.money import (
    DEAREST,
    WEB_SEARCH_USD,
    cost,
    price_of,
    prompt_tokens,
    rates_for,
)
from abtrial.model.experiment import Price
from abtrial.model.transcript import Usage

BYTES_PER_TOKEN = 4
_MAY_BE_BILLED = (0, 200, 504, 524)
"""No status, a reply, or a proxy that stopped waiting for one. Other errors are free."""


class Bill(NamedTuple):
    toward_caps: float
    """The cost, or else an estimate."""
    cost_usd: float | None = None
    uncached_cost_usd: float | None = None
    prices: Mapping[str, Price] = {}
    worst_case: bool = False
    """Whether `toward_caps` is the most that a reply without token counts could have cost."""


FREE = Bill(0, 0, 0)


def estimate(
    asked: Admitted, prices: Mapping[str, Price], output_bytes: int | None = None
) -> float:
    """For a request whose tokens nobody reports. A reply that never came may be of any size."""
    if asked.counting or not asked.model:
        return 0
    if output_bytes is not None:
        output = output_bytes // BYTES_PER_TOKEN
    elif asked.streamed:  # the model stops when its listener is gone
        output = min(asked.max_tokens, USUAL_OUTPUT_TOKENS)
    else:
        output = asked.max_tokens
    usage = Usage(input_tokens=len(asked.request.content) // BYTES_PER_TOKEN, output_tokens=output)
    return cost(rates_for(price_of(asked.model, prices) or DEAREST, usage), usage)


def most_for(call: Call, prices: Mapping[str, Price]) -> float:
    """Return the most that a whole reply without token counts could have cost.

    Its visible text is no guide, since thinking is billed and need not be shown.
    """
    asked, meter = call.asked, call.meter
    if not asked.model:
        return 0
    usage = meter.usage
    if not prompt_tokens(usage):  # a token is at least a byte
        usage = usage.model_copy(update={"input_tokens": len(asked.request.content)})
    if not meter.counts_output:
        usage = usage.model_copy(update={"output_tokens": asked.most_tokens})
    rates = rates_for(price_of(asked.model, prices) or DEAREST, usage)
    return cost(rates, usage) * meter.surcharge + meter.searches * WEB_SEARCH_USD


def bill(call: Call, prices: Mapping[str, Price], given: Collection[str]) -> Bill:
    """The model that answered sets the price, unless the user has `given` one for that asked."""
    asked, meter = call.asked, call.meter
    if asked.counting or not call.left or call.status not in _MAY_BE_BILLED:
        return FREE
    if meter.complete and not meter.error and meter.lacks_counts:
        return Bill(most_for(call, prices), worst_case=True)
    if meter.usage == Usage() and meter.lacks_counts:
        if meter.error and not meter.output_bytes:  # an error, in place of any reply
            return FREE
        return Bill(estimate(asked, prices, meter.output_bytes or None))
    served = meter.model if price_of(meter.model, prices) else asked.model
    if asked.model in given and meter.model not in given:
        served = asked.model
    usd = uncached = meter.searches * WEB_SEARCH_USD
    used: dict[str, Price] = {}
    surcharge = meter.surcharge
    known = meter.surcharge_known
    if not known and served in given:  # the user's price stands for the one that we lack
        surcharge = 1
        known = True
    for model, usage, hour_writes in meter.parts():
        price = price_of(model := model or served, prices)
        known &= price is not None
        used |= {model: price} if price else {}
        rates = rates_for(price or DEAREST, usage)
        plain = Usage(input_tokens=prompt_tokens(usage), output_tokens=usage.output_tokens)
        usd += cost(rates, usage, hour_writes) * surcharge
        uncached += cost(rates, plain) * surcharge
    if not meter.complete:  # its output is reported only at the end
        unreported = Usage(output_tokens=meter.output_bytes // BYTES_PER_TOKEN)
        return Bill(usd + cost(used.get(served, DEAREST), unreported), prices=used)
    return Bill(usd, usd, uncached, used) if known else Bill(usd, prices=used)
