"""A seed's `expect`, and whether the experiment can do it justice."""

from collections.abc import Iterable, Iterator
from typing import Any

from abtrial.errors import InputError
from abtrial.files.text import nearest
from abtrial.loading.formats.task import Task
from abtrial.loading.schema import ExpectFile
from abtrial.loading.statements import set_statements_apart, statement_warnings
from abtrial.model.catalog import applies, checks_of, expectation_checks, lacking_skills
from abtrial.model.expect import RIGHT_SKILLS, Expect
from abtrial.model.experiment import Experiment, Variant
from abtrial.transcript.skills import bare_skill

_KEYS = ExpectFile.model_fields.keys()


def is_expect(value: Any) -> bool:
    """Anything else under the key `expect` is a tag."""
    return isinstance(value, dict) and bool(value) and value.keys() <= _KEYS


def read_expect(written: ExpectFile) -> Expect:
    skills = written.skills and tuple(dict.fromkeys(map(bare_skill, written.skills)))
    statements = dict.fromkeys(filter(None, map(str.strip, written.statements)))
    return Expect(skills=skills, statements=tuple(statements))


def offered_skills(variants: Iterable[Variant]) -> dict[str, str]:
    """Return the skills that any of the variants offers, by their names in lower case."""
    return {name.casefold(): name for variant in variants for name in variant.offered_skills}


def task_expectation(task: Task, offered: dict[str, str]) -> Expect | None:
    """A trigger set speaks of one skill: that in whose folder it lies, or else the only one."""
    if task.expect is None:
        return None
    if task.should_trigger is None:
        # An eval that a sibling skill should take tests, without it, that this one stays out.
        absent = {skill for skill in task.sibling_skills if skill.casefold() not in offered}
        wanted = task.expect.skills and tuple(s for s in task.expect.skills if s not in absent)
        return task.expect.model_copy(update={"skills": wanted})
    known = [offered[name.casefold()] for name in task.skill_names if name.casefold() in offered]
    names = known or task.skill_names or tuple(offered.values())
    if not names or (len(names) > 1 and not task.skill_names):
        raise InputError(
            f"{task.file} does not say which skill should trigger. Move it into that skill's "
            'folder, or write it as {"skill_name": NAME, "evals": [...]}.'
        )
    skills = (names[0],) if task.should_trigger else ()
    return task.expect.model_copy(update={"skills": skills, "among": (names[0],)})


def revised_expectations(frozen: Experiment, fresh: Experiment) -> dict[str, Expect]:
    """Return today's for a run's seeds, unless the task has changed or its trials were cut short.

    Which statements need the skill depends on the run's own variants, and not on today's.
    """
    revised: dict[str, Expect] = {}
    for name, seed in frozen.seeds.items():
        expect = frozen.expectations.get(name)
        if name in fresh.seeds and fresh.seeds[name].text == seed.text:
            new = {name: found} if (found := fresh.expectations.get(name)) else {}
            after = frozen.model_copy(update={"expectations": new})
            if after.stops_at_choice(name) == frozen.stops_at_choice(name):
                expect = found
        revised |= {name: expect} if expect else {}
    update: dict[str, Any] = {"expectations": revised, "skill_statements": fresh.skill_statements}
    if not frozen.tested_files and _skills_by_variant(frozen) == _skills_by_variant(fresh):
        update["tested_files"] = fresh.tested_files  # an older run did not record them
    return set_statements_apart(frozen.model_copy(update=update)).expectations


def _skills_by_variant(experiment: Experiment) -> dict[str, set[str]]:
    return {name: variant.skill_names for name, variant in experiment.variants.items()}


def expectation_warnings(experiment: Experiment) -> Iterator[str]:
    """What a user should hear of the seeds before any money is spent."""
    yield from experiment.notes
    yield from statement_warnings(experiment)
    ours = {check.name: check for check in expectation_checks(experiment)}
    judged = [name for name, check in ours.items() if check.source == "judge"]
    if judged and not experiment.judge:
        yield (
            f"No judge is configured, so {' and '.join(judged)} will have no value. Add "
            "`judge: {model: ID}` to the experiment; `abtrial rescore` applies it to a past run."
        )
    if stopping := sum(map(experiment.stops_at_choice, experiment.seeds)):
        yield (
            f"{stopping} of the seeds only test which skill triggers. Their trials stop once that "
            f"is plain, so {RIGHT_SKILLS} is their only check."
        )
    if RIGHT_SKILLS in ours:
        yield from _unoffered(experiment)
    yield from list(_mistaken_tags(experiment))[:1]


def _wanted_skills(experiment: Experiment) -> list[str]:
    expects = (experiment.expectations.get(seed, Expect()) for seed in experiment.seeds)
    return sorted({skill for expect in expects for skill in expect.skills or ()})


def _unoffered(experiment: Experiment) -> Iterator[str]:
    anywhere, analysis = offered_skills(experiment.variants.values()), experiment.analysis
    for skill in _wanted_skills(experiment):
        if anywhere and skill.casefold() not in anywhere:
            remedy = nearest(skill, anywhere.values())
            yield f"No variant offers the expected skill `{skill}`. {remedy}"
    gated = {analysis.primary, *(guard.check for guard in analysis.guardrails)}
    for name, lacking in lacking_skills(experiment).items():
        if lacking and RIGHT_SKILLS in gated:
            yield (
                f"{RIGHT_SKILLS} is unfair to {name}, which is not offered `{min(lacking)}` and so "
                "cannot load it. Make `analysis.primary` a check that every variant can pass."
            )


def _mistaken_tags(experiment: Experiment) -> Iterator[str]:
    for seed in experiment.seeds.values():
        written = seed.meta.get("expect")
        if isinstance(written, dict) and seed.id not in experiment.expectations:
            for key in written.keys() - _KEYS:
                if (remedy := nearest(key, _KEYS)).startswith("Did") or written.keys() & _KEYS:
                    yield (
                        f"In the seed {seed.id}, `expect` is only a tag, since it has the unknown "
                        f"key `{key}`. {remedy}"
                    )


def trigger_faults(experiment: Experiment) -> Iterator[str]:
    """With `limits.trigger_turns`, the analysis may name a check that no trial would get."""
    if not all(map(experiment.stops_at_choice, experiment.seeds)):
        return
    analysis, checks = experiment.analysis, checks_of(experiment)
    named = {analysis.primary, *(g.check for g in analysis.guardrails), *analysis.thresholds}
    for check in (check for name, check in checks.items() if name in named):
        if not any(applies(check, seed, experiment) for seed in experiment.seeds.values()):
            yield (
                f"every trial would stop once its choice of skill is plain, so `{check.name}` "
                "would have no value. Remove `trigger_turns`, or that check from `analysis`."
            )
