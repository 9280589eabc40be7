"""Which of the reviewers' scores count for a trial."""

from collections.abc import Iterable, Sequence

from abtrial.model.checks import Dimension, label_of, levels_of
from abtrial.model.experiment import Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.model.results import ScoreRow


def human_instrument(dimension: Dimension) -> str:
    """A hash of what a reviewer is shown. Changing the judge or another dimension leaves it."""
    return fingerprint(
        dimension.name, dimension.description, dimension.rubric, levels_of(dimension)
    )


def with_reviews(
    experiment: Experiment, scores: Sequence[ScoreRow], given: Iterable[ScoreRow] = ()
) -> list[ScoreRow]:
    """One trial's scores with its human ones brought up to date, and those `given` added.

    A review stands while its dimension is unchanged. The twin rule measures the same thing, so a
    review that contradicts it overrides it too; else the loser of a dispute could decide a verdict.
    """
    kept = [score for score in scores if score.source != "human"]
    reviews = {s.check_name: s for s in (*scores, *given) if s.source == "human"}
    own = {score.check_name: score for score in kept}
    rules = {rule.name: rule for rule in experiment.rules}
    added: dict[str, ScoreRow] = {}
    for dimension in experiment.rubric:
        review, judged = reviews.get(dimension.name), own.get(dimension.name)
        if review is None or review.instrument != human_instrument(dimension):
            continue
        if judged and judged.status == "not_applicable":
            continue
        added[dimension.name] = review
        rule, ruled = rules.get(dimension.twin or ""), own.get(dimension.twin or "")
        contradicted = ruled and ruled.status != "not_applicable" and ruled.value != review.value
        if rule and contradicted and review.value in levels_of(rule):
            update = {"check_name": rule.name, "label": label_of(rule, review.value)}
            added[rule.name] = review.model_copy(update=update)
    return [*kept, *added.values()]
