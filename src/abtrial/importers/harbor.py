"""Harbor's job folders: a task is a seed, a job or an agent is a variant, a reward is a check."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

from abtrial.errors import InputError
from abtrial.importers.entry import Found, natural
from abtrial.importers.harbor_trial import read_object, trial_entry
from abtrial.model.fingerprint import fingerprint
from abtrial.text import some, storable
from abtrial.transcript.source import Event, mapping, mappings, parse_count, sequence, string

_SEARCH_DEPTH = 3
_MOST_ABSENT = 100_000


@dataclass
class _Trial:
    folder: Path
    config: Event
    result: Event
    """Empty if the trial never finished."""

    @property
    def stem(self) -> str:
        """Harbor names a trial's folder `TASK__ID`, with the task's name cut short."""
        return self.folder.name.rpartition("__")[0] or self.folder.name

    @property
    def tells_agent(self) -> bool:
        return bool(self.result) or "task" in self.config

    @cached_property
    def task(self) -> str:
        task = mapping(self.config.get("task"))
        name = string(self.result.get("task_name") or task.get("name"))
        return name or Path(string(task.get("path"))).name or self.stem

    @cached_property
    def dataset(self) -> str:
        return string(self.result.get("source") or mapping(self.config.get("task")).get("source"))

    @cached_property
    def agent(self) -> tuple[str, str, str]:
        """Name, model, and a hash of the other settings."""
        config, info = mapping(self.config.get("agent")), mapping(self.result.get("agent_info"))
        name = string(config.get("name") or config.get("import_path") or info.get("name"))
        model = string(config.get("model_name") or mapping(info.get("model_info")).get("name"))
        settings = [config.get(key) or None for key in ("kwargs", "skills", "mcp_servers", "env")]
        return name or "oracle", model.rpartition("/")[2], fingerprint(settings)[:6]


def jobs_in(folder: Path, depth: int = _SEARCH_DEPTH) -> list[Path]:
    """The folder, if it is a job; otherwise the jobs below it."""
    if _is_job(folder):
        return [folder]
    return [job for child in _children(folder) if depth for job in jobs_in(child, depth - 1)]


def _children(folder: Path) -> list[Path]:
    return sorted((p for p in folder.glob("[!.]*") if p.is_dir()), key=natural)


def _is_job(folder: Path) -> bool:
    records = (
        child / name for child in _children(folder) for name in ("result.json", "config.json")
    )
    return any("trial_name" in read_object(path) for path in records) or (
        "n_total_trials" in read_object(folder / "result.json")
    )


def _trials(job: Path) -> list[_Trial]:
    """The job's trials, with those of which only a folder, or a name in its summary, is left."""
    trials = []
    for folder in _children(job):
        result = read_object(folder / "result.json")
        if not {"trial_name", "task_name", "config"} & result.keys():
            result = {}
        for part in (result, *mappings(result.get("step_results"))):
            mapping(part.get("agent_result")).pop("rollout_details", None)  # large, and unused
        config = mapping(result.get("config")) or read_object(folder / "config.json")
        marks = (folder / name for name in ("result.json", "agent", "verifier"))
        if result or "task" in config or "__" in folder.name or any(map(Path.exists, marks)):
            trials.append(_Trial(folder, config, result))
    present = {name for t in trials for name in (t.folder.name, string(t.result.get("trial_name")))}
    gone = sorted(_listed_trials(read_object(job / "result.json")) - present)
    trials += [_Trial(job / name, {}, {}) for name in gone]
    return sorted(trials, key=lambda trial: string(trial.result.get("started_at")) or "~")


def _listed_trials(summary: Event) -> set[str]:
    names: set[str] = set()
    for stats in map(mapping, mapping(mapping(summary.get("stats")).get("evals")).values()):
        for by_value in (
            *mapping(stats.get("reward_stats")).values(),
            stats.get("exception_stats"),
        ):
            names.update(
                string(n) for listed in mapping(by_value).values() for n in sequence(listed)
            )
    return {name for name in names if re.fullmatch(r"[^/\0]{1,200}", name) and "__" in name}


def read_jobs(jobs: list[Path]) -> Found:
    by_job = {job: _trials(job) for job in jobs}
    if len({job.resolve() for job in jobs}) < len(jobs):
        raise InputError("One job is given twice. Name each once.")
    finished = [trial for trials in by_job.values() for trial in trials if trial.result]
    # An unfinished trial knows its task only by a path, or by the start of its folder's name.
    named = {trial.stem: trial for trial in finished}
    for trial in (t for trials in by_job.values() for t in trials if not t.result):
        if trial.stem in named:
            trial.task, trial.dataset = named[trial.stem].task, named[trial.stem].dataset
    groups = _grouped(by_job)
    found, placed = Found(), []
    for name, members in groups.items():
        for job in members:
            by_job[job] = _with_agents(job, by_job[job], [t for j in members for t in by_job[j]])
            planned = parse_count(read_object(job / "result.json").get("n_total_trials"))
            if planned > len(by_job[job]):
                found.notes.append(f"{job} planned {planned} trials, and holds {len(by_job[job])}.")
        trials = [trial for job in members for trial in by_job[job]]
        if not trials:
            raise InputError(f"{members[0]} holds no trials. Leave this job out.")
        labels = _labels({trial.agent for trial in trials})
        for trial in trials:
            label = labels[trial.agent]
            if len(groups) > 1:
                label = f"{name}-{label}" if len(labels) > 1 else name
            placed.append((label, trial))
    # Jobs may reach one task by different routes; only within a job does a dataset tell two apart.
    routes = {(t.folder.parent, t.task, t.dataset) for _, t in placed if t.result}
    shared = {task for (_, task), n in Counter(route[:2] for route in routes).items() if n > 1}
    checksums = set()
    for variant, trial in placed:
        seed = f"{trial.dataset}/{trial.task}" if trial.task in shared else trial.task
        entry = trial_entry(variant, storable(seed), trial.folder, trial.result)
        tags = {"dataset": trial.dataset} if trial.dataset else {}
        found.entries.append(replace(entry, tags=tags))
        if checksum := string(trial.result.get("task_checksum")):
            checksums.add((seed, checksum))
    if changed := sorted(s for s, n in Counter(seed for seed, _ in checksums).items() if n > 1):
        found.notes.append(f"These tasks' files differ between trials: {some(changed)}.")
    return found


def _grouped(by_job: dict[Path, list[_Trial]]) -> dict[str, list[Path]]:
    """Jobs of one name are one variant, as in TASK/VARIANT; or else jobs of one folder are.

    That holds only if they ran different tasks. Otherwise they may be two arms, named alike.
    """
    clashes = []
    for level in (-1, -2):
        groups = defaultdict(list)
        for job in by_job:
            groups[storable(("", "", *job.resolve().parts)[level])].append(job)
        runs = Counter(
            (name, task)
            for name, members in groups.items()
            for job in members
            for task in {trial.task for trial in by_job[job]}
        )
        if not (twice := [key for key, n in runs.items() if n > 1]):
            return groups
        clashes += twice
    raise InputError(
        "Two jobs are named {} and both ran {}, so they may be two variants. Rename one; or, if "
        "they are repeats, move their trials into one job.".format(*clashes[0])
    )


def _with_agents(job: Path, trials: list[_Trial], group: list[_Trial]) -> list[_Trial]:
    """Give each lost trial to the agent that is shortest of its task, and add those never begun."""
    told = [trial for trial in trials if trial.tells_agent] or [t for t in group if t.tells_agent]
    agents = sorted({trial.agent for trial in told})
    held = Counter((trial.task, trial.agent) for trial in trials if trial.tells_agent)
    for trial in trials:
        if agents and not trial.tells_agent:
            trial.agent = min(agents, key=lambda agent: held[trial.task, agent])
            held[trial.task, trial.agent] += 1
    attempts = parse_count(read_object(job / "config.json").get("n_attempts"))
    datasets = {trial.task: trial.dataset for trial in trials}
    if attempts * len(datasets) * len(agents) > len(trials) + _MOST_ABSENT:
        raise InputError(f"{job / 'config.json'}: `n_attempts` is far above what the job holds.")
    absent = []
    for task, agent in product(datasets, agents):
        for _ in range(attempts - held[task, agent]):
            absent.append(trial := _Trial(job / task.rpartition("/")[2][:100], {}, {}))
            trial.task, trial.dataset, trial.agent = task, datasets[task], agent
    return trials + absent


def _labels(agents: set[tuple[str, str, str]]) -> dict[tuple[str, str, str], str]:
    """The shortest names that tell a job's agents apart."""
    for parts in ((0,), (1,), (0, 1), (0, 1, 2)):
        labels = {
            agent: re.sub(r"[^\w.]+", "-", "-".join(agent[n] for n in parts)).strip("-")
            for agent in agents
        }
        if len(set(labels.values()) - {""}) == len(agents):
            break
    return labels
