"""Which scores a person should look at, what they are shown, and saving what they say."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from abtrial.comparing.audit import drawing_order
from abtrial.errors import InputError
from abtrial.files.places import write_whole
from abtrial.files.sheet import read_sheet
from abtrial.model.checks import Dimension, choices, label_of, spell, value_of
from abtrial.model.comparison import Comparison
from abtrial.model.fingerprint import fingerprint
from abtrial.model.flags import code_of
from abtrial.model.identity import original_trial_id
from abtrial.model.results import FindingRow, Score, ScoreRow, StepRow, TrialRow
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.report.exports import cell
from abtrial.running.publish import analyze
from abtrial.scoring.blinding import Blinder, fit
from abtrial.scoring.reviews import human_instrument, with_reviews
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.text import storable
from abtrial.transcript.render import render_step
from abtrial.trial.saved import current_run, saved_evidence


class Item(NamedTuple):
    """One dimension of one trial."""

    trial_id: str
    dimension: Dimension

    @property
    def id(self) -> str:
        """It names no variant, and changes with the dimension. The letters keep it text."""
        return f"item-{fingerprint(self.trial_id, human_instrument(self.dimension))[:12]}"


class ReviewAnswer(NamedTuple):
    """What a reviewer said."""

    item: Item
    value: float
    why: str
    reviewer: str


@dataclass(frozen=True)
class Card:
    """What a reviewer sees of an item, all of it blinded."""

    item: Item
    notes: Sequence[str]
    """What is in dispute. Where nothing is, the judge's score is withheld: it would anchor."""
    steps: dict[int, str]
    cited: Sequence[int]
    """The prompt, and the steps that the instruments cited."""

    def text(self, numbers: Iterable[int]) -> str:
        return "\n".join(self.steps[number] for number in numbers)


class Review:
    """A run's rubric scores, as they stood when it was opened."""

    def __init__(self, lake: Lake, run_id: str) -> None:
        self.lake, self.folder = lake, RunFolder(lake.data, run_id)
        self._journal = self.folder.path / "review.jsonl"
        self.run = current_run(lake, run_id)
        self.rubric = self.run.experiment.rubric
        if not self.rubric:
            raise InputError(
                f"Run {run_id} has no rubric, so there is nothing to review. "
                f"Add one with `abtrial rescore {run_id} --rubric FILE`."
            )
        self._snapshot = snapshot = lake.snapshot(run_id)
        rows = [
            row
            for row in snapshot.rows(TrialRow)
            if row.ending in SCORED_ENDINGS and "no_steps" not in row.flags
        ]
        # A reused trial keeps its place in the draw, as it keeps its labels.
        ids = {original_trial_id(row.trial_id, row.flags): row.trial_id for row in rows}
        self._trials = [ids[original] for original in drawing_order(ids)]
        self._arms = {row.trial_id: row.variant for row in rows if not row.chase}
        self._status = {
            (row.trial_id, row.check_name): row.status
            for row in snapshot.rows(ScoreRow, source="judge")
        }
        self._reviewed = {
            (row.trial_id, row.check_name): row for row in snapshot.rows(ScoreRow, source="human")
        }
        self._disputes: dict[str, set[str]] = {}
        """By trial: the dimensions in dispute, and "" if other witnesses disagree."""
        for finding in snapshot.rows(FindingRow, agree=False):
            subject = finding.subject if finding.kind == "twin" else ""
            self._disputes.setdefault(finding.trial_id, set()).add(subject)
        for row in rows:
            if "shortened_for_judge" in map(code_of, row.flags):
                self._disputes.setdefault(row.trial_id, set()).add("")

    def items(self) -> list[Item]:
        """All that can be scored."""
        return [
            Item(trial_id, dimension)
            for trial_id in self._trials
            for dimension in self.rubric
            if self._status.get((trial_id, dimension.name)) != "not_applicable"
        ]

    def queue(self, sample: int) -> list[Item]:
        """What nobody has scored of: disputes, the judge's gaps, and `sample` other trials.

        The sample is drawn for each dimension, in equal parts from each variant.
        """
        drawn: Counter[tuple[str, str]] = Counter()
        arms, due = list(self.run.experiment.variants), []
        for item in self.items():
            key = item.trial_id, item.dimension.name
            disputed = self._disputes.get(item.trial_id, set()) & {"", item.dimension.name}
            wanted = bool(disputed) or self._status.get(key) != "scored"
            if not wanted and (arm := self._arms.get(item.trial_id)):
                place = drawn[arm, item.dimension.name] * len(arms) + arms.index(arm)
                drawn[arm, item.dimension.name] += 1
                wanted = place < sample
            if wanted and key not in self._reviewed:
                due.append(item)
        return due

    def cards(self, items: Iterable[Item]) -> Iterator[Card]:
        experiment, rows = self.run.experiment, self._snapshot.rows
        for trial_id, group in groupby(items, lambda item: item.trial_id):
            row = next(rows(TrialRow, trial_id=trial_id))
            evidence = saved_evidence(self.folder, self.run, row, rows(StepRow, trial_id=trial_id))
            steps = evidence.transcript.steps
            blind = Blinder(experiment, evidence.attempt, steps)
            texts = {step.step: blind(render_step(step)) for step in steps}
            prompt = [step.step for step in steps if step.kind == "user"][:1]
            scores = {(s.source, s.check_name): s for s in rows(ScoreRow, trial_id=trial_id)}
            # What these witnesses said may name the variant, so only their names are shown.
            doubts = {
                f"The {f.witness_a} and the {f.witness_b} disagree ({f.kind})."
                for f in rows(FindingRow, trial_id=trial_id, agree=False)
                if f.kind != "twin"
            }
            for item in group:
                keys = (("rule", item.dimension.twin or ""), ("judge", item.dimension.name))
                said = [scores[key] for key in keys if key in scores]
                disputed = item.dimension.name in self._disputes.get(trial_id, ())
                notes = [blind(_reading(score)) for score in said] if disputed else []
                cited = {*prompt, *(step for score in said for step in score.cited_steps)}
                yield Card(item, [*notes, *sorted(doubts)], texts, sorted(cited & texts.keys()))

    def keep(self, answer: ReviewAnswer) -> None:
        """Put an answer on disk as it is given. `save` publishes it, now or in the next review."""
        entry = [answer.item.id, answer.value, answer.why, answer.reviewer]
        with self._journal.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(entry)}")

    def kept(self) -> list[ReviewAnswer]:
        """A line that a crash cut short is passed over, as is one whose dimension has changed."""
        if not self._journal.exists():
            return []
        items, answers = {item.id: item for item in self.items()}, {}
        for line in self._journal.read_bytes().splitlines():
            with suppress(ValueError, KeyError):
                item_id, value, why, reviewer = json.loads(line)
                answers[item_id] = ReviewAnswer(items[item_id], value, why, reviewer)
        return list(answers.values())

    def save(self, answers: Iterable[ReviewAnswer]) -> tuple[int, Comparison | None]:
        """Add a revision with the answers that are new. The caller owns the run's folder."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        given: dict[str, list[ScoreRow]] = {}
        for (trial_id, dimension), value, why, reviewer in answers:
            row = ScoreRow(
                trial_id=trial_id,
                check_name=dimension.name,
                source="human",
                value=value,
                label=label_of(dimension, value),
                rationale=storable(why),
                instrument=human_instrument(dimension),
                reviewer=storable(reviewer),
                reviewed_at=now,
            )
            earlier = self._reviewed.get((trial_id, dimension.name))
            if not earlier or earlier.model_copy(update={"reviewed_at": now}) != row:
                given.setdefault(trial_id, []).append(row)
        if not given:
            self._journal.unlink(missing_ok=True)
            return 0, None
        scores = (
            score
            for trial_id, own in groupby(self._snapshot.rows(ScoreRow), lambda row: row.trial_id)
            for score in with_reviews(self.run.experiment, list(own), given.get(trial_id, ()))
        )
        comparison = analyze(self.lake, self.run, "review", scores=scores)
        self._journal.unlink(missing_ok=True)
        return sum(map(len, given.values())), comparison


def _reading(score: Score) -> str:
    value = score.label or spell(score.value or 0)
    steps = f" (steps {', '.join(map(str, score.cited_steps))})" if score.cited_steps else ""
    return f"The {score.source} says {value}{steps}. {score.rationale}".strip()


_COLUMNS = (
    *("item", "dimension", "score", "why", "reviewer"),
    *("allowed", "rubric", "notes", "cited_steps", "transcript"),
)
_CELL_CHARS = 32_000  # Excel holds 32,767
_TRANSCRIPT_CHARS = 28_000  # leaves room for escapes


def write_sheet(path: Path, cards: Iterable[Card]) -> None:
    """One row per item, with `score` and `why` left for the reviewer."""
    if path.exists():
        raise InputError(f"{path} exists, and may hold someone's scores. Name another file.")
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(_COLUMNS)
    for card in cards:
        dimension = card.item.dimension
        cells = (
            *(card.item.id, dimension.name, "", "", "", choices(dimension)),
            f"{dimension.description}\n{dimension.rubric}".strip(),
            "\n".join(card.notes),
            fit({number: card.steps[number] for number in card.cited}, _TRANSCRIPT_CHARS).text,
            fit(card.steps, _TRANSCRIPT_CHARS).text,
        )
        writer.writerow(cell(content)[:_CELL_CHARS] for content in cells)
    try:
        write_whole(path, text.getvalue().encode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def read_answers(path: Path, items: Iterable[Item], reviewer: str) -> list[ReviewAnswer]:
    """The rows that have a score. One faulty row refuses the whole file."""
    sheet = read_sheet(path, expect=_COLUMNS[:5])
    for column in ("item", "score"):
        if column not in sheet.columns:
            raise sheet.error(
                sheet.header_line,
                f"there is no `{column}` column. Fill in a file from `abtrial review --export`.",
            )
    known = {item.id: item for item in items}
    answers: dict[str, tuple[int, ReviewAnswer]] = {}
    for line, cells in sheet:
        if not (score := cells["score"]):
            continue
        item = known.get(cells["item"].lower())
        if item is None:
            raise sheet.error(
                line,
                f"`{cells['item'][:40]}` is no item of this run, or its dimension has changed since"
                " the export. Name the run that it came from, or clear this row's score.",
            )
        value = value_of(item.dimension, score.replace(",", "."))
        if value is None:
            allowed = choices(item.dimension)
            raise sheet.error(
                line, f"`{score[:40]}` is no score of {item.dimension.name}. Use {allowed}."
            )
        answer = ReviewAnswer(item, value, cells.get("why", ""), cells.get("reviewer") or reviewer)
        first, earlier = answers.setdefault(item.id, (line, answer))
        if earlier.value != value:
            raise sheet.error(line, f"line {first} gives this item another score. Keep one.")
    if not answers:
        raise InputError(f"{path} has no scores. Fill in its `score` column, and save it as CSV.")
    return [answer for _, answer in answers.values()]
