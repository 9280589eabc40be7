"""What one request costs. Every request that was sent counts toward the caps, answered or not."""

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
from abtrial.model.prices import Price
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


def estimate_cost(
    admitted: Admitted, prices: Mapping[str, Price], output_bytes: int | None = None
) -> float:
    """Estimate the cost of a request whose tokens nobody reports.

    Without `output_bytes`, the reply is taken to be as long as the request allows.
    """
    if admitted.counting or not admitted.model:
        return 0
    if output_bytes is not None:
        output_tokens = output_bytes // BYTES_PER_TOKEN
    elif admitted.streamed:  # The model stops when its listener is gone.
        output_tokens = min(admitted.max_tokens, USUAL_OUTPUT_TOKENS)
    else:
        output_tokens = admitted.max_tokens
    input_tokens = len(admitted.request.content) // BYTES_PER_TOKEN
    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    return cost(rates_for(price_of(admitted.model, prices) or DEAREST, usage), usage)


def worst_case_cost(call: Call, prices: Mapping[str, Price]) -> float:
    """Return the most that a whole reply without token counts could have cost.

    Its visible text is no guide, since thinking is billed and need not be shown.
    """
    admitted = call.admitted
    meter = call.meter
    if not admitted.model:
        return 0
    usage = meter.usage
    if not prompt_tokens(usage):  # A token is at least a byte.
        usage = usage.model_copy(update={"input_tokens": len(admitted.request.content)})
    if not meter.counts_output:
        usage = usage.model_copy(update={"output_tokens": admitted.most_tokens})
    rates = rates_for(price_of(admitted.model, prices) or DEAREST, usage)
    return cost(rates, usage) * meter.surcharge + meter.searches * WEB_SEARCH_USD


def bill_for(call: Call, prices: Mapping[str, Price], user_priced: Collection[str]) -> Bill:
    """Return the bill of a finished call. `user_priced` has the models that the user priced."""
    meter = call.meter
    if call.admitted.counting or not call.reached_endpoint or call.status not in _MAY_BE_BILLED:
        return FREE
    if meter.complete and not meter.error and meter.lacks_counts:
        return Bill(worst_case_cost(call, prices), worst_case=True)
    if meter.usage == Usage() and meter.lacks_counts:
        if meter.error and not meter.output_bytes:  # An error came in place of any reply.
            return FREE
        return Bill(estimate_cost(call.admitted, prices, meter.output_bytes or None))
    return _metered_bill(call, prices, user_priced)


def _billed_model(call: Call, prices: Mapping[str, Price], user_priced: Collection[str]) -> str:
    """Return the model that answered, unless it has no price or the user priced only the other."""
    requested = call.admitted.model
    served = call.meter.model
    if not price_of(served, prices) or (requested in user_priced and served not in user_priced):
        return requested
    return served


def _metered_bill(call: Call, prices: Mapping[str, Price], user_priced: Collection[str]) -> Bill:
    meter = call.meter
    billed_model = _billed_model(call, prices, user_priced)
    usd = meter.searches * WEB_SEARCH_USD
    uncached_usd = usd
    used_prices: dict[str, Price] = {}
    surcharge = meter.surcharge
    is_known = meter.surcharge_known
    if not is_known and billed_model in user_priced:  # The user's price stands for the unknown one.
        surcharge = 1
        is_known = True
    for part in meter.parts():
        model = part.model or billed_model
        price = price_of(model, prices)
        if price:
            used_prices[model] = price
        else:
            is_known = False
        usage = part.usage
        rates = rates_for(price or DEAREST, usage)
        uncached = Usage(input_tokens=prompt_tokens(usage), output_tokens=usage.output_tokens)
        usd += cost(rates, usage, part.hour_writes) * surcharge
        uncached_usd += cost(rates, uncached) * surcharge
    if not meter.complete:  # Its output is reported only at the end.
        unreported = Usage(output_tokens=meter.output_bytes // BYTES_PER_TOKEN)
        usd += cost(used_prices.get(billed_model, DEAREST), unreported)
        is_known = False
    if not is_known:
        return Bill(usd, prices=used_prices)
    return Bill(usd, cost_usd=usd, uncached_cost_usd=uncached_usd, prices=used_prices)
