"""The plan that a comparison follows: a run's own, a plan file, and flags on top of either."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import FiniteFloat

from abtrial.analysis.column_names import plain_direction
from abtrial.errors import InputError
from abtrial.files.text import nearest
from abtrial.files.yamlfile import read_yaml
from abtrial.loading.consistency import analysis_faults
from abtrial.model.checks import (
    Analysis,
    Better,
    CheckName,
    CheckType,
    Guardrail,
    Measured,
    Threshold,
    check_name,
)
from abtrial.model.comparison import Bayes, Role
from abtrial.model.expect import GRADERS_PASSED, STATEMENTS_MET
from abtrial.model.record import Record, Texts


class Declared(Record):
    """What a plan file says about one check. What it leaves out stays as it was."""

    type: CheckType | None = None
    better: Better | None = None
    levels: tuple[FiniteFloat, ...] | None = None
    description: str | None = None
    not_applicable: dict[str, Texts] | None = None


class PlanFile(Record):
    checks: dict[CheckName, Declared] = {}
    analysis: Analysis | None = None


@dataclass(frozen=True)
class CompareOptions:
    """What a user may ask of a comparison. All but the last three can change its verdict."""

    control: str | None = None
    variant: str | None = None
    plan: Path | None = None
    primary: str | None = None
    margin: float | None = None
    guardrails: Mapping[str, float | None] = field(default_factory=dict)
    lower: Collection[str] = ()
    higher: Collection[str] = ()
    cluster_by: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """For a results file: by role, the column that has it."""
    minimum: Mapping[str, float] = field(default_factory=dict)
    maximum: Mapping[str, float] = field(default_factory=dict)
    by: Collection[str] = ()
    where: Collection[str] = ()
    bayes: Bayes = "auto"

    @cached_property
    def plan_file(self) -> PlanFile:
        return read_yaml(self.plan, PlanFile) if self.plan else PlanFile()

    @property
    def named_checks(self) -> set[str]:
        names = [self.primary or "", *self.guardrails, *self.lower, *self.higher, *self.where]
        names += [*self.minimum, *self.maximum, *self.plan_file.checks]
        return {*map(check_name, names), *_named(self.plan_file.analysis or Analysis())}

    @property
    def named_tags(self) -> set[str]:
        written = self.plan_file
        names = [*self.by, self.cluster_by or (written.analysis or Analysis()).cluster_by or ""]
        names += [tag for check in written.checks.values() for tag in check.not_applicable or ()]
        return set(map(check_name, names))

    def apply(
        self, checks: Mapping[str, Measured], analysis: Analysis
    ) -> tuple[dict[str, Measured], Analysis]:
        """The checks and analysis with these choices made, checked against each other."""
        written = self.plan_file
        made = dict(checks)
        for name, declared in written.checks.items():
            changes = declared.model_dump(exclude_none=True)
            if declared.levels and not declared.type:
                changes["type"] = "ordinal"
            made[name] = made[find_check(name, made)].model_copy(
                update=changes | {"declared": True}
            )
        directions = {find_check(name, made): "lower" for name in self.lower}
        for name in (find_check(name, made) for name in self.higher):
            if directions.setdefault(name, "higher") == "lower":
                raise InputError(f"`{name}` is given as both --lower and --higher. Keep one.")
        for name, better in directions.items():
            made[name] = made[name].model_copy(update={"better": better, "declared": True})
        analysis = self._flagged(written.analysis or analysis, made)
        for name in (find_check(name, made) for name in _named(analysis)):
            made[name] = _declared(made[name], analysis)
        _validate(made, analysis)
        return made, analysis

    def undirected(self, found: Mapping[str, Measured], analysis: Analysis) -> list[str]:
        """Return those of the `found` checks whose direction neither they nor these choices give.

        A bound on one side gives it, unless it is the `min` of a check that is also compared.
        """
        stated = {name for name, check in self.plan_file.checks.items() if check.better}
        stated.update(map(check_name, (*self.lower, *self.higher)))
        for name, bound in analysis.thresholds.items():
            if bound.min is None or _named(analysis).count(name) == 1:
                stated.add(name)
        return [name for name in found if name not in stated and not direction_known(found[name])]

    def _flagged(self, analysis: Analysis, checks: Mapping[str, Measured]) -> Analysis:
        primary, goal, margin = analysis.primary, analysis.goal, analysis.margin
        guardrails = {guardrail.check: guardrail.margin for guardrail in analysis.guardrails}
        if self.primary is not None and find_check(self.primary, checks) != primary:
            # The old margin was in another check's units.
            primary, goal, margin = find_check(self.primary, checks), "superior", None
            guardrails.pop(primary, None)
        if self.margin is not None:
            goal, margin = "non_inferior", self.margin
        guardrails |= {find_check(name, checks): m for name, m in self.guardrails.items()}
        thresholds = dict(analysis.thresholds)
        for end, bounds in (("min", self.minimum), ("max", self.maximum)):
            for name, value in ((find_check(n, checks), v) for n, v in bounds.items()):
                thresholds[name] = thresholds.get(name, Threshold()).model_copy(update={end: value})
        return analysis.model_copy(
            update={
                "primary": primary,
                "goal": goal,
                "margin": margin,
                "guardrails": tuple(Guardrail(check=c, margin=m) for c, m in guardrails.items()),
                "thresholds": thresholds,
                "cluster_by": self.cluster_by or analysis.cluster_by,
            }
        )


def find_check(name: str, checks: Collection[str]) -> str:
    if check_name(name) not in checks:
        raise InputError(f"There is no check `{name}`. {nearest(check_name(name), list(checks))}")
    return check_name(name)


def find_variant(name: str, variants: Collection[str], source: str) -> str:
    """As typed or, failing that, in another letter case."""
    alike = [variant for variant in variants if variant.casefold() == name.strip().casefold()]
    if name not in variants and len(alike) != 1:
        listed = ", ".join(sorted(variants)[:20])
        raise InputError(f"{source} has no variant `{name}`. Its variants are: {listed}.")
    return name if name in variants else alike[0]


def arms_compared(
    control: str, only: str | None, variants: Collection[str], source: str
) -> tuple[str, ...]:
    """The control, and then every other variant or `only` one."""
    control = find_variant(control, variants, source)
    if only is None:
        return (control, *(variant for variant in variants if variant != control))
    if (only := find_variant(only, variants, source)) == control:
        raise InputError(f"`{only}` is the control. Name another variant to compare with it.")
    return control, only


def roles(checks: Mapping[str, Measured], analysis: Analysis) -> dict[str, Role]:
    """The gated checks, primary first. With no primary, all that have a declared direction."""
    guardrails = [guardrail.check for guardrail in analysis.guardrails]
    if analysis.primary:
        guardrails += quality_checks(checks, analysis)
        return {analysis.primary: "primary", **dict.fromkeys(guardrails, "guardrail")}
    declared = [c.name for c in checks.values() if c.declared or c.name in analysis.thresholds]
    return dict.fromkeys(
        (name for name in guardrails + declared if not direction_assumed(checks[name])), "guardrail"
    )


def quality_checks(checks: Mapping[str, Measured], analysis: Analysis) -> list[str]:
    """Return the checks that must hold up when the primary is a cost, a time or a count.

    Giving up is cheap, so a saving ships only if these show that the work is still done.
    """
    if not analysis.primary or checks[analysis.primary].type != "positive":
        return []
    guardrails = [guardrail.check for guardrail in analysis.guardrails]
    if named := [name for name in guardrails if checks[name].type != "positive"]:
        return named
    return [check.name for check in checks.values() if measures_outcome(check)]


def measures_outcome(check: Measured) -> bool:
    """Tell whether a check says if the task was done, and not how or at what cost."""
    if check.type == "positive":
        return False
    if check.source is None:
        return direction_known(check)
    return check.source == "verify" or check.name in (STATEMENTS_MET, GRADERS_PASSED)


def margins(analysis: Analysis) -> dict[str, float]:
    found = {guardrail.check: guardrail.margin for guardrail in analysis.guardrails}
    if analysis.primary and analysis.goal == "non_inferior":
        found[analysis.primary] = analysis.margin
    return {check: margin for check, margin in found.items() if margin is not None}


def direction_assumed(check: Measured) -> bool:
    """Built-in metrics have a direction of their own; only a file's column can lack one."""
    return check.source is None and not check.declared


def direction_known(check: Measured) -> bool:
    """Return whether the user, a tool or a plain name says which way is better."""
    if not direction_assumed(check) or check.instrument:
        return True
    return plain_direction(check.name, check.type == "binary") == check.better


def _named(analysis: Analysis) -> list[str]:
    names = [analysis.primary, *(g.check for g in analysis.guardrails), *analysis.thresholds]
    return [name for name in names if name]


def _declared(check: Measured, analysis: Analysis) -> Measured:
    """Naming a check declares it. A bound on one side says which way is better."""
    bound = analysis.thresholds.get(check.name)
    if not direction_assumed(check):
        return check
    if bound and bound.min is None and bound.max is not None:
        return check.model_copy(update={"declared": True, "better": "lower"})
    if bound and _named(analysis).count(check.name) == 1:
        if bound.max is not None:
            return check  # A band favours neither direction.
        return check.model_copy(update={"declared": True, "better": "higher"})
    return check.model_copy(update={"declared": True})


def _validate(checks: Mapping[str, Measured], analysis: Analysis) -> None:
    for check in checks.values():
        levels = check.levels
        if check.type == "ordinal" and (len(levels) < 2 or list(levels) != sorted(set(levels))):
            raise InputError(
                f"The ordinal check `{check.name}` needs two or more ascending `levels`, "
                "such as [1, 2, 3, 4, 5]."
            )
    if analysis.margin is not None and not analysis.primary:
        raise InputError("A margin belongs to the primary check. Name one with --primary.")
    for _, fault in analysis_faults(analysis, checks):
        raise InputError(f"In the plan, {fault}")
