"""What a reviewer is asked about a trial, and which of the reviewers' scores count for it."""

from collections.abc import Iterable, Sequence

from abtrial.model.checks import MAX_LEVELS, Dimension, label_of, levels_of
from abtrial.model.expect import Expect, Grader, possible_shares
from abtrial.model.experiment import Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.model.results import ScoreRow, is_review


class ShareDimension(Dimension):
    """A judged check such as `statements_met`, as a question about one seed's conditions."""

    conditions: tuple[Grader, ...]


def share_dimension(check: str, expect: Expect | None) -> ShareDimension | None:
    """Ask for the share of a seed's conditions that hold, or return `None` if it has none.

    `human_instrument` hashes the wording, so to change that is to drop the stored reviews.
    """
    if expect is None:
        return None
    conditions = tuple(condition for condition in expect.conditions if condition.check == check)
    if not conditions:
        return None
    lines = [f"- {_describe(condition)}" for condition in conditions]
    if expect.reference:
        lines.append(f"A good result, in the words of the task's author:\n{expect.reference}")
    question = Dimension(
        name=check,
        type="score",
        description=(
            "What share of these holds? Count one only if the transcript or the files show it."
        ),
        rubric="\n".join(lines),
    )
    levels = possible_shares([condition.weight for condition in conditions])
    fields = question.model_dump()
    if len(levels) == 2:
        fields["type"] = "binary"
    elif len(levels) <= MAX_LEVELS:
        fields |= {"type": "ordinal", "levels": sorted(levels)}
    return ShareDimension(**fields, conditions=conditions)


def _describe(condition: Grader) -> str:
    if condition.type != "llm":
        settings = condition.model_dump_json(
            exclude={"name", "check", "weight"}, exclude_defaults=True
        )
        text = f"{condition.name} (a program checks {settings})"
    elif condition.target == "last_message":
        text = f"{condition.text} (by the agent's last message alone)"
    elif condition.target == "files":
        text = f"{condition.text} (by the names of the files that the agent created)"
    elif condition.target == "file":
        text = f"{condition.text} (by the content of {condition.path})"
    else:
        text = condition.text
    if condition.weight != 1:
        text += f" (weight {condition.weight:g})"
    return text


def human_instrument(dimension: Dimension) -> str:
    """Hash what a reviewer is asked. A change to the judge or another dimension leaves it alone."""
    return fingerprint(
        dimension.name, dimension.description, dimension.rubric, levels_of(dimension)
    )


def with_reviews(
    experiment: Experiment,
    scores: Sequence[ScoreRow],
    given: Iterable[ScoreRow] = (),
    *,
    seed: str,
) -> list[ScoreRow]:
    """Return one trial's scores, with the reviews that still stand and those `given`.

    A review stands while its question is unchanged. The twin rule measures the same thing, so a
    review that contradicts it overrides it too; else the loser of a dispute could decide a verdict.
    """
    measured = [score for score in scores if not is_review(score.source)]
    reviews = {score.check_name: score for score in (*scores, *given) if is_review(score.source)}
    if not reviews:
        return measured
    measured_by_check = {score.check_name: score for score in measured}
    standing: dict[str, ScoreRow] = {}
    for dimension in _dimensions(experiment, seed, measured):
        review = reviews.get(dimension.name)
        if review is None or review.instrument != human_instrument(dimension):
            continue
        judged = measured_by_check.get(dimension.name)
        if judged and judged.status == "not_applicable":
            continue
        standing[dimension.name] = review
        override = _twin_override(experiment, review, measured_by_check.get(dimension.twin or ""))
        if override:
            standing[override.check_name] = override
    return [*measured, *standing.values()]


def _dimensions(experiment: Experiment, seed: str, measured: Sequence[ScoreRow]) -> list[Dimension]:
    """List the rubric's dimensions, and then the judged shares among a trial's scores."""
    dimensions = list(experiment.rubric)
    in_rubric = {dimension.name for dimension in experiment.rubric}
    for score in measured:
        if score.source == "judge" and score.check_name not in in_rubric:
            dimension = share_dimension(score.check_name, experiment.expectations.get(seed))
            if dimension:
                dimensions.append(dimension)
    return dimensions


def _twin_override(
    experiment: Experiment, review: ScoreRow, twin_score: ScoreRow | None
) -> ScoreRow | None:
    """Copy a review onto the twin rule, if it contradicts the rule and fits its scale."""
    if twin_score is None or twin_score.status == "not_applicable":
        return None
    if twin_score.value == review.value:
        return None
    for rule in experiment.rules:
        if rule.name == twin_score.check_name and review.value in levels_of(rule):
            update = {"check_name": rule.name, "label": label_of(rule, review.value)}
            return review.model_copy(update=update)
    return None
