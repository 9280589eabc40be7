"""The deployments of `serve`, kept in step with the experiments' files."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from abtrial.errors import InputError
from abtrial.flows.experiment import resume_run, run_experiment
from abtrial.flows.nightly import nightly
from abtrial.flows.rescore import rescore_run
from abtrial.flows.runtime import deployed
from abtrial.model.schedule import WEBHOOK_ENV
from abtrial.nightly.alert import NightResult, alert
from abtrial.running.served import Offer, Served


class Wanted(NamedTuple):
    flow: Flow[..., Any]
    name: str
    parameters: dict[str, Any]
    cron: tuple[str, str] | None = None
    """With its time zone."""


class Deployments:
    def __init__(self, served: Served, runner: Runner, say: Callable[[str], object]) -> None:
        """Raises `InputError` if there is nothing to serve."""
        self._served, self._runner, self._say = served, runner, say
        self._told: list[Offer] = []
        self._applied: dict[tuple[str, str], tuple[Wanted, UUID]] = {}
        offers = self._offers()
        if all(offer.fault and not offer.schedule for offer in offers):
            raise InputError("\n".join(offer.fault for offer in offers))

    def update(self) -> None:
        """Deploy what is new or changed, pause what has gone, and post each new fault."""
        offers = self._offers()
        wanted = {(each.flow.name, each.name): each for each in self._wanted(offers)}
        for key, each in wanted.items():
            if key not in self._applied or self._applied[key][0] != each:
                self._applied[key] = each, self._apply(each)
        for key in self._applied.keys() - wanted.keys():
            with get_client(sync_client=True) as client:
                client.pause_deployment(self._applied[key][1])
            del self._applied[key]
        for offer in (offer for offer in offers if offer not in self._told):
            self._tell(offer)
        self._told = offers

    def try_update(self) -> None:
        """The server may be busy or away. What was not done is tried again."""
        try:
            self.update()
        except Exception as error:
            self._say(f"The deployments could not be updated yet: {type(error).__name__}")

    def _offers(self) -> list[Offer]:
        """With the faults that only deploying finds."""
        offers: dict[str, Offer] = {}
        others = []
        for offer in self._served.offers():
            if first := offers.get(_label(offer.name)):
                fault = f"{first.file} and {offer.file} are both named {offer.name}. Rename one."
                others.append(replace(offer, name="", schedule=None, fault=fault))
                continue
            try:
                _cron((offer.schedule.cron, offer.schedule.timezone) if offer.schedule else None)
            except InputError as error:
                offer = replace(offer, schedule=None, fault=f"{offer.file}: {error}")
            offers[_label(offer.name)] = offer
        return [*offers.values(), *others]

    def _wanted(self, offers: list[Offer]) -> Iterator[Wanted]:
        served = self._served
        yield from (Wanted(resume_run, "resume", {}), Wanted(rescore_run, "rescore", {}))
        caps = {"budget": served.budget or 0, "concurrency": served.concurrency or 0}
        suites: dict[tuple[str, str], list[Offer]] = {}
        for offer in (offer for offer in offers if offer.name):
            given = {"experiment": str(offer.file), "rehearse": served.rehearse}
            yield Wanted(run_experiment, _label(offer.name), given)
            if when := offer.schedule:
                given = given | caps | {"webhook_env": when.webhook_env}
                cron = None if served.suite else (when.cron, when.timezone)
                yield Wanted(nightly, f"{_label(offer.name)} nightly", given, cron)
                suites.setdefault((when.cron, when.timezone), []).append(offer)
        for cron, members in suites.items() if served.suite else ():
            first, *more = (str(offer.file) for offer in members)
            given = {"experiment": first, "more": more, "rehearse": served.rehearse}
            yield Wanted(
                nightly, _label(f"suite {' '.join(cron)}".replace("*", "x")), given | caps, cron
            )

    def _apply(self, wanted: Wanted) -> UUID:
        """Entry points are module paths and all other paths absolute, so any folder will do."""
        deployment = RunnerDeployment.from_flow(
            wanted.flow,
            wanted.name,
            schedule=_cron(wanted.cron),
            description=(wanted.flow.description or "").partition("\n")[0],
            parameters={"data": str(self._served.data), **wanted.parameters},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        return self._runner.add_deployment(deployment)  # type: ignore[return-value]

    def _tell(self, offer: Offer) -> None:
        when, rehearse = offer.schedule, self._served.rehearse
        if not offer.fault:
            how = f', and at "{when.cron}" {when.timezone}' if when else ""
            self._say(f"{offer.name}: on demand{how}{' (rehearsing)' * rehearse}")
            return
        name = offer.name or str(offer.file)
        blank = NightResult(name, rehearse, when.webhook_env if when else WEBHOOK_ENV)
        told = alert([blank.ended("failed", offer.fault, InputError.exit_code)], deployed.secret)
        self._say(f"{name} cannot run: {offer.fault} {' '.join(told)}")


def _label(name: str) -> str:
    return re.sub(r"[^\w -]+", "-", name)


def _cron(cron: tuple[str, str] | None) -> Schedule | None:
    try:
        return cron and Cron(cron[0], timezone=cron[1])
    except ValueError:
        raise InputError(
            f"`{cron and cron[0]}` is no cron schedule. Its fields are minute (0-59), hour (0-23), "
            'day, month and weekday, as in "0 2 * * *".'
        ) from None
