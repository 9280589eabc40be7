"""Behaviour that differs between the arms although no check declared it. It needs no model."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, compress

import numpy as np

from abtrial.analysis.dataset import Dataset
from abtrial.analysis.readings import among_both, screen_trials
from abtrial.comparing.stored import StoredTrial
from abtrial.explain.actions import KINDS, MAX_COMMAND, Action, Actions
from abtrial.explain.changes import SetupFiles
from abtrial.model.comparison import BehaviourDifference, Example
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.stats.frequentist import ALPHA
from abtrial.stats.paired import Floats
from abtrial.stats.screening import mirrors
from abtrial.store.snapshot import Snapshot

MAX_ACTIONS, MAX_ORDERED = 500, 20
"""The commonest are tested, and the very commonest for their order too."""
MAX_KEPT, LEADS, EXAMPLES = 20, 3, 3

ActionsByTrial = Mapping[tuple[str, str, int], Mapping[Action, int]]
"""By variant, seed and repeat: the first step at which the trial took each action."""

_FIRST_STEPS = f"""
    SELECT variant, seed, repeat, tool, skill, path, command, first
    FROM trials JOIN (
        SELECT trial_id, if(kind = 'call', tool, '') AS tool, if(ok, skill, '') AS skill,
            coalesce(try(input ->> 'file_path'), '') AS path,
            left(coalesce(try(input ->> 'command'), ''), {MAX_COMMAND}) AS command,
            min(step) AS first
        FROM steps WHERE kind = 'call' OR skill != '' GROUP BY ALL
    ) USING (trial_id)
"""


def read_conduct(snapshot: Snapshot, actions: Actions) -> ActionsByTrial:
    conduct: dict[tuple[str, str, int], dict[Action, int]] = {}
    for batch in snapshot.query(_FIRST_STEPS).to_batches(10_000):
        for variant, seed, repeat, *call, step in zip(*batch.to_pydict().values(), strict=True):
            firsts = conduct.setdefault((variant, seed, repeat), {})
            for action in actions.of(*call):
                firsts[action] = min(step, firsts.get(action, step))
    return conduct


def open_to_both(one: SetupFiles, other: SetupFiles) -> Callable[[Action], bool]:
    """That only one arm used what only that arm has is no news."""
    variants = one.variant, other.variant
    files = one.files.keys() ^ other.files.keys()
    plugins_known = all(setup.files for setup in (one, other) if setup.variant.plugins)
    skills = [{*v.skills, *(s for p in v.plugins for s in p.skills)} for v in variants]
    servers = [{*v.mcp, *(f"plugin_{name}" for name in v.plugin_servers)} for v in variants]
    prefixes = tuple(f"mcp__{name.replace(':', '_')}__" for name in servers[0] ^ servers[1])

    def is_open(action: Action) -> bool:
        name = action.name
        if action.kind == "loaded":
            return name not in skills[0] ^ skills[1]
        if action.kind == "used":
            offered = all(variant.tools is None or name in variant.tools for variant in variants)
            has_skills = name != "Skill" or bool(skills[0]) == bool(skills[1])
            return offered and has_skills and not name.startswith(prefixes)
        if action.kind == "read":
            return name not in files and (plugins_known or not name.startswith("plugin"))
        return True

    return is_open


def features_of(
    data: Dataset,
    trials: Sequence[StoredTrial],
    variant: str,
    conduct: ActionsByTrial,
    is_open: Callable[[Action], bool],
) -> tuple[list[BehaviourDifference], int]:
    """Those that differ, or the best leads, and how many were tested. `data` holds `trials`."""
    known = [t.ending in SCORED_ENDINGS and "no_steps" not in t.flag_details for t in trials]
    at = among_both(data, variant) & known
    trials = list(compress(trials, at))
    firsts = [conduct.get((t.variant, t.seed, t.repeat), {}) for t in trials]
    if len({t.variant for t, own in zip(trials, firsts, strict=True) if own}) < 2:
        return [], 0  # an arm's transcripts may be unable to show a call
    names, values, steps = _columns(firsts, is_open)
    if not (groups := mirrors(values)):
        return [], 0
    z, p = screen_trials(values[:, [group[0] for group in groups]], data, variant, at)
    is_variant = np.array([trial.variant == variant for trial in trials])
    shown = min(max(LEADS, int((p <= ALPHA).sum())), MAX_KEPT)
    found = []
    for index in np.argsort(-np.abs(z).round(9), kind="stable")[:shown]:
        if abs(z[index]) < 1e-9:
            break
        column, *same = groups[index]
        did, told = values[:, column] == 1, ~np.isnan(values[:, column])
        examples = [
            Example(variant=t.variant, seed=t.seed, repeat=t.repeat, step=steps[row, column])
            for row in np.flatnonzero(did & (is_variant == (z[index] > 0)))[:EXAMPLES]
            for t in [trials[row]]
        ]
        found.append(
            BehaviourDifference(
                variant=variant,
                what=names[column],
                control_count=((did & ~is_variant).sum(), (told & ~is_variant).sum()),
                variant_count=((did & is_variant).sum(), (told & is_variant).sum()),
                z=z[index],
                p=p[index],
                differs=p[index] <= ALPHA,
                mirrors=tuple(names[other] for other in same[:5]),
                examples=tuple(examples),
            )
        )
    return found, len(groups)


def _columns(
    firsts: Sequence[Mapping[Action, int]], is_open: Callable[[Action], bool]
) -> tuple[list[str], Floats, Floats]:
    """Names, values and telling steps. They are chosen with no regard to arm.

    An order is unknown unless the trial took both actions, so it never just repeats one of them.
    """
    counts = Counter(action for own in firsts for action in own)
    common = sorted(filter(is_open, counts), key=lambda action: (-counts[action], action))
    actions = sorted(common[:MAX_ACTIONS], key=lambda action: KINDS.index(action.kind))
    place = {action: column for column, action in enumerate(actions)}
    steps = np.full((len(firsts), len(actions)), np.nan)
    for row, own in enumerate(firsts):
        for action in own.keys() & place.keys():
            steps[row, place[action]] = own[action]
    pairs = list(combinations(sorted(place[action] for action in common[:MAX_ORDERED]), 2))
    earlier, later = (steps[:, [pair[side] for pair in pairs]] for side in (0, 1))
    order = np.where(np.isnan(earlier + later) | (earlier == later), np.nan, earlier < later)
    names = [*map(str, actions), *(f"{actions[a]} before it {actions[b]}" for a, b in pairs)]
    return names, np.hstack([~np.isnan(steps), order]), np.hstack([steps, earlier])
