"""Reading every transcript once, to check it and learn the design, before anything is written."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from abtrial.errors import InputError
from abtrial.files.text import missing
from abtrial.importers.entry import Found, RecordedTrial, natural
from abtrial.importers.harbor import jobs_in, read_jobs
from abtrial.importers.layout import LAYOUT, read_layout, read_manifest
from abtrial.importers.outcomes import read_entries
from abtrial.model.checks import Verify
from abtrial.model.experiment import Seed, Variant
from abtrial.model.flags import sentence
from abtrial.model.run import Attempt, Turn
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.text import some, storable


@dataclass(frozen=True)
class Recorded:
    """An entry whose transcript has been read."""

    entry: RecordedTrial
    repeat: int
    attempt: Attempt
    nearby: tuple[Path, ...]
    """The other files that belong to it, by path from its folder."""


@dataclass(frozen=True)
class Survey:
    """What there is to import."""

    trials: list[Recorded]
    variants: dict[str, Variant]
    seeds: dict[str, Seed]
    notes: list[str]


def survey(paths: Sequence[Path], format: str | None = None) -> Survey:
    try:
        found = _find(paths, format)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not found.entries:
        raise InputError(f"There are no transcripts in {paths[0]}. {LAYOUT}")
    read, notes = read_entries(found.entries, format)
    trials: list[Recorded] = []
    repeats: Counter[tuple[str, str]] = Counter()
    prompts: dict[str, str] = {}
    models: dict[str, set[str]] = defaultdict(set)
    flagged: dict[str, list[str]] = defaultdict(list)
    for trial in read:
        entry = trial.entry
        prompts[entry.seed] = prompts.get(entry.seed) or entry.prompt or trial.asked
        models[entry.variant] |= trial.models
        for flag in trial.flags:
            flagged[sentence(flag)].append(str(entry.path))
        repeats[entry.variant, entry.seed] += 1
        attempt = Attempt(
            ending=trial.ending,
            reason=storable(trial.reason),
            format=trial.format,
            turns=(Turn(prompt=entry.prompt),) if entry.prompt and not trial.asked else (),
            session_id=trial.session_id,
            started_at=entry.started_at,
            duration_s=entry.duration_s,
            metrics=entry.rewards,
            imported=True,
        )
        trials.append(Recorded(entry, repeats[entry.variant, entry.seed], attempt, trial.nearby))
    variants = {
        name: Variant(name=name, agent="command", model=min(used) if len(used) == 1 else None)
        for name, used in sorted(models.items())
    }
    notes = found.notes + notes + [f"{flag} In: {some(names)}." for flag, names in flagged.items()]
    notes += _cautions(trials)
    return Survey(trials, variants, _seeds(found.entries, prompts), notes)


def _find(paths: Sequence[Path], format: str | None) -> Found:
    for path in paths:
        if not path.exists():
            raise InputError(missing(path))
    jobs = {path: jobs_in(path) for path in paths}
    if all(jobs.values()):
        if format is not None:
            raise InputError("Harbor's trials tell their own format. Leave out --format.")
        return read_jobs([job for listed in jobs.values() for job in listed])
    path = next(path for path, listed in jobs.items() if not listed)
    if len(paths) > 1:
        raise InputError(
            f"{path} is no Harbor job, and only those can be imported several at once."
        )
    if path.is_dir():
        manifest = path / "manifest.csv"
        return read_manifest(manifest) if manifest.is_file() else read_layout(path, format)
    if path.suffix.lower() not in (".csv", ".tsv"):
        raise InputError(f"{path} is neither a folder of transcripts nor a CSV file. {LAYOUT}")
    return read_manifest(path)


def _seeds(entries: list[RecordedTrial], prompts: dict[str, str]) -> dict[str, Seed]:
    tags: dict[str, dict[str, str]] = defaultdict(dict)
    rewarded: dict[str, set[str]] = defaultdict(set)
    values: dict[str, set[float]] = defaultdict(set)
    for entry in entries:
        tags[entry.seed] = entry.tags | tags[entry.seed]
        for name in entry.blank_rewards:
            rewarded[entry.seed].add(name)
            values.setdefault(name, set())
        for name, value in entry.rewards.items():
            rewarded[entry.seed].add(name)
            values[name].add(value)
    checks = {
        name: Verify(
            name=name,
            type="binary" if seen <= {0, 1} else "score",
            description="A reward from Harbor's verifier.",
            run="",
        )
        for name, seen in values.items()
    }
    # A task that never got a reward is missing the usual ones; they are not "not applicable".
    usual = set(checks).intersection(*rewarded.values())
    return {
        seed: Seed(
            id=seed,
            text=prompts[seed],
            meta=tags[seed],
            verify=tuple(checks[name] for name in sorted(rewarded.get(seed, usual))),
        )
        for seed in sorted(prompts, key=natural)
    }


def _cautions(trials: list[Recorded]) -> list[str]:
    notes = []
    seeds: dict[str, set[str]] = defaultdict(set)
    unscored: dict[tuple[str, str], list[Recorded]] = defaultdict(list)
    for trial in trials:
        seeds[trial.entry.variant].add(trial.entry.seed)
        if trial.attempt.ending not in SCORED_ENDINGS:
            unscored[trial.entry.variant, trial.attempt.ending].append(trial)
    everywhere = set.intersection(*seeds.values())
    if lone := sorted(set.union(*seeds.values()) - everywhere):
        notes.append(f"Not every variant has these seeds, so they may go unpaired: {some(lone)}.")
    for (variant, ending), lost in unscored.items():
        names = some([str(trial.entry.path) for trial in lost])
        notes.append(
            f"Not scored in {variant}, because they ended as {ending}: {names}. "
            f"{'The first: ' if len(lost) > 1 else ''}{lost[0].attempt.reason}".strip()
        )
    return notes
