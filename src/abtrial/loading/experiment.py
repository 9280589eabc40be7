"""Reading an experiment's files, and refusing whatever would spoil its run."""

import fnmatch
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from abtrial.errors import InputError
from abtrial.files.text import beside, missing, nearest
from abtrial.files.yamlfile import YamlFile
from abtrial.loading.consistency import (
    MAX_TRIALS,
    analysis_faults,
    check_faults,
    cluster_fault,
    driver_faults,
    script_faults,
    size_faults,
)
from abtrial.loading.environments import environment_faults
from abtrial.loading.expectations import offered_skills, task_expectation, trigger_faults
from abtrial.loading.formats.find import caveats
from abtrial.loading.instruments import read_rules
from abtrial.loading.rubrics import dimensions_of, is_ready, ready
from abtrial.loading.schema import ExperimentFile
from abtrial.loading.seeds import Suite, read_suite
from abtrial.loading.separation import separate
from abtrial.loading.servers import unreachable_servers
from abtrial.loading.sources import open_sources
from abtrial.loading.statements import wording_faults
from abtrial.loading.variants import merge, read_variant
from abtrial.model.budget import Budget, with_budget
from abtrial.model.catalog import checks_of
from abtrial.model.checks import Dimension, check_name
from abtrial.model.experiment import Experiment, Judge, Seed
from abtrial.model.script import Script

_FILE_NAMES = ("experiment.yaml", "experiment.yml")


def load(path: Path) -> Experiment:
    """Read and validate an experiment, given its file or its folder."""
    file = find_file(Path(path)).resolve()
    document = YamlFile(file)
    written = document.validate(ExperimentFile, _without_nulls(document.data))
    paths = {}
    for key in ("rules", "rehearsal"):
        if name := getattr(written, key):
            paths[key] = beside(file, name)
            if not paths[key].exists():
                raise document.error((key,), missing(paths[key]))
    rubric = _rubric_parts(document, written)
    rubric_files = [part for part in rubric if isinstance(part, Path) and part.exists()]
    control = _control(document, written)
    instruments = dict(read_rules(paths["rules"])) if "rules" in paths else {}
    programs = [instruments.get("definitions", ""), *(r.jq for r in instruments.get("rules", ()))]
    script = YamlFile(paths["rehearsal"]) if "rehearsal" in paths else None
    with open_sources(file) as sources:
        for instrument in (*paths.values(), *rubric_files):
            sources.hide(instrument)
        where = document.where(("seeds",))
        suite = read_suite(
            file, written.seeds, where, sources, "\n".join(programs), written.skip_unsupported
        )
        experiment = Experiment(
            **written.model_dump(
                include={
                    "hypothesis",
                    "repeats",
                    "analysis",
                    "limits",
                    "prices",
                    "sandbox",
                    "schedule",
                    "rng",
                    "skill_statements",
                }
            ),
            **instruments,
            name=written.name or default_name(file),
            file=str(file),
            control=control,
            seeds=suite.seeds,
            variants={
                name: read_variant(document, name, sources, written.sandbox)
                for name in written.variants
            },
            judge=written.judge and Judge(**written.judge.model_dump()),
            rehearsal=script.validate(Script) if script else Script(),
        )
        experiment = _with_expectations(experiment, suite, sources.ignored_notes())
        try:
            experiment = separate(experiment, sources)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        for fault in environment_faults(experiment, sources):
            raise document.error(("seeds",), fault)
        unreachable = unreachable_servers(experiment, sources)
        experiment = experiment.model_copy(update={"unreachable": unreachable})
    dimensions: list[Dimension] = []
    for part in rubric:
        with nullcontext() if part in rubric_files else document.blaming("rubric"):
            dimensions += dimensions_of(part, experiment.variants[control])
    paths |= {"rubric": rubric_files[0]} if rubric_files and len(rubric) == 1 else {}
    experiment = experiment.model_copy(update={"rubric": tuple(dimensions)})
    for place, fault in wording_faults(experiment):
        raise document.error(place, fault)
    for fault in trigger_faults(experiment):
        raise document.error(("limits", "trigger_turns"), fault)
    for at, fault in (
        *size_faults(experiment),
        *check_faults(experiment),
        *driver_faults(experiment),
    ):
        raise InputError(f"{paths.get(str(at[0])) or document.where(at)}: {fault}")
    for at, fault in analysis_faults(experiment.analysis, checks_of(experiment)):
        raise document.error(("analysis", *at), fault)
    if no_such_tag := cluster_fault(experiment):
        raise document.error(("analysis", "cluster_by"), no_such_tag)
    for at, fault in script_faults(experiment):
        raise (script or document).error(at, fault)
    return experiment


def _with_expectations(experiment: Experiment, suite: Suite, ignored: list[str]) -> Experiment:
    """Only the variants tell which skill a trigger set means, and what its tasks go without."""
    offered = offered_skills(experiment.variants.values())
    found = {seed: task_expectation(task, offered) for seed, task in suite.tasks.items()}
    expectations = suite.expectations | {seed: expect for seed, expect in found.items() if expect}
    notes = (*suite.skipped, *caveats(list(suite.tasks.values()), experiment), *ignored)
    return experiment.model_copy(update={"expectations": expectations, "notes": notes})


def load_instruments(
    experiment: Experiment, rules: Path | None = None, rubric: Path | None = None
) -> Experiment:
    """The experiment with its rules, its rubric or both replaced by these files."""
    found = dict(read_rules(rules)) if rules else {}
    if rubric:
        found["rubric"] = tuple(dimensions_of(rubric, experiment.variants[experiment.control]))
    changed = experiment.model_copy(update=found)
    for at, fault in check_faults(changed):
        raise InputError(f"{(rubric if at == ('rubric',) else rules) or rules or rubric}: {fault}")
    kept = checks_of(changed)
    analysis = experiment.analysis
    for name in (analysis.primary, *(g.check for g in analysis.guardrails), *analysis.thresholds):
        if name in checks_of(experiment) and name not in kept:
            was_rule = any(rule.name == name for rule in experiment.rules)
            raise InputError(
                f"{rules if was_rule else rubric}: the run's analysis needs the check `{name}`, "
                "which this file lacks. Keep it in the file."
            )
    return changed


def select(
    experiment: Experiment,
    seeds: Sequence[str] = (),
    repeats: int | None = None,
    budget: Budget | None = None,
    until_decided: bool = False,
    max_trials: int | None = None,
) -> Experiment:
    """Narrow a run to the seeds that match any id, folder, glob or `TAG=VALUE`, or to N of them."""
    update: dict[str, Any] = {}
    patterns = [
        part.strip()
        for given in seeds
        for part in ([given] if given in experiment.seeds else given.split(","))
    ]
    if patterns:
        chosen = {name for pattern in patterns for name in _matching(experiment.seeds, pattern)}
        update["seeds"] = {name: seed for name, seed in experiment.seeds.items() if name in chosen}
    if repeats is not None:
        if repeats < 1:
            raise InputError("--repeats should be 1 or more.")
        update["repeats"] = repeats
    experiment = with_budget(experiment, budget)
    if max_trials is not None:
        if not 1 <= max_trials <= MAX_TRIALS:
            raise InputError(f"--max-trials should be between 1 and {MAX_TRIALS:,}.")
        update["limits"] = experiment.limits.model_copy(update={"max_trials": max_trials})
    if until_decided:
        rule = {"until_decided": True, "early_stop": False, "futility": False}
        update["analysis"] = experiment.analysis.model_copy(update=rule)
    narrowed = experiment.model_copy(update=update)
    if repeats is not None and narrowed.analysis.until_decided:
        raise InputError(
            "Running until decided sets its own repeats. Use --max-trials to bound it."
        )
    for _, fault in size_faults(narrowed):
        raise InputError(fault)
    for _, fault in analysis_faults(narrowed.analysis, checks_of(narrowed)) if patterns else ():
        raise InputError(f"With only these seeds, {fault} Or add a seed that has this check.")
    return narrowed


def _matching(seeds: dict[str, Seed], pattern: str) -> list[str]:
    if pattern in seeds:
        return [pattern]
    names = list(seeds)
    if pattern.isascii() and pattern.isdigit() and int(pattern):
        count = min(int(pattern), len(names))
        return [names[index * len(names) // count] for index in range(count)]
    tag, equals, wanted = pattern.casefold().partition("=")
    if equals:
        known = {
            (name, f"{check_name(key)}={value.casefold()}")
            for name, seed in seeds.items()
            for key, value in seed.tags.items()
        }
        patterns = [f"{check_name(tag)}={wanted.strip()}"]
    else:
        known = {(name, name) for name in names}
        patterns = [tag.removesuffix(".md"), f"{tag.rstrip('/')}/*"]
    found = [
        name
        for name, text in known
        if any(fnmatch.fnmatchcase(text.casefold(), p) for p in patterns)
    ]
    if not found:
        remedy = nearest(pattern, sorted({text for _, text in known}))
        raise InputError(f"--seeds: no seed matches `{pattern}`. {remedy}")
    return found


def default_name(file: Path) -> str:
    return file.parent.name if file.name in _FILE_NAMES else file.stem


def find_file(path: Path) -> Path:
    """A folder's experiment file, or that of the one experiment under its `experiments`."""
    if not path.is_dir():
        return path
    found = [path / name for name in _FILE_NAMES if (path / name).is_file()]
    found = found or [file for name in _FILE_NAMES for file in path.glob(f"experiments/*/{name}")]
    if len(found) > 1:
        listed = ", ".join(sorted(map(str, found)))
        raise InputError(f"{path} holds several experiments. Name one: {listed}.")
    if not found:
        raise InputError(f"{path} has no experiment.yaml. Name the file, or run `abtrial init`.")
    return found[0]


def _without_nulls(data: Any) -> Any:
    """A key with no value counts as absent, but a variant with no keys is still a variant."""
    if not isinstance(data, dict):
        return data
    if isinstance(variants := data.get("variants"), dict):
        data = data | {"variants": {name: {} if v is None else v for name, v in variants.items()}}
    return merge({}, data)


def _control(document: YamlFile, written: ExperimentFile) -> str:
    names = list(written.variants)
    if written.control is None and len(names) > 1:
        raise document.error(
            ("variants",), f"say which variant the others are compared with: `control: {names[0]}`."
        )
    control = names[0] if written.control is None else written.control
    if control not in names:
        raise document.error(
            ("control",), f"the control `{control}` is not a variant. {nearest(control, names)}"
        )
    return control


def _rubric_parts(document: YamlFile, written: ExperimentFile) -> list[Path | dict[str, str]]:
    given = [written.rubric] if isinstance(written.rubric, str) else written.rubric or ()
    parts = [beside(document.path, p) if isinstance(p, str) else p for p in given if p]
    for path in parts:
        if isinstance(path, Path) and not (path.exists() or is_ready(path)):
            hint = "" if path.suffix else f" Ready dimensions: {', '.join(ready())}."
            raise document.error(("rubric",), missing(path) + hint)
    return parts
