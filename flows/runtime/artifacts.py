"""What a flow run shows in Prefect's UI. It is a view, so a failure here never stops a run."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger

from abtrial.model.comparison import Comparison
from abtrial.model.redaction import redact_text
from abtrial.nightly.delivery import report_url
from abtrial.report.markdown import escape, markdown
from abtrial.running.dispatch import Progress
from abtrial.store.folder import RunFolder
from abtrial.text import printable

EVERY_S = 5


def say(message: str) -> None:
    get_run_logger().warning("%s", printable(redact_text(message)))


@contextmanager
def _if_possible() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"Prefect's UI could not be updated: {type(error).__name__}")


def name_flow_run(name: str) -> None:
    context = FlowRunContext.get()
    assert context and context.flow_run
    with _if_possible():
        context.client.set_flow_run_name(context.flow_run.id, name)


class ProgressBar:
    def __init__(self) -> None:
        self._id: UUID | None = None
        self._shown, self._due = "", 0.0

    def show(self, now: Progress, last: bool = False) -> None:
        words = f"{now.finished} of {now.planned} trials finished, {now.failed} lost"
        words += f"; {escape(now.evidence)}" if now.evidence else ""
        if words == self._shown or (time.monotonic() < self._due and not last):
            return
        percent = 100 * now.finished / now.planned
        with _if_possible():
            if self._id:
                update_progress_artifact(self._id, percent, words)
            else:
                self._id = create_progress_artifact(percent, description=words)  # type: ignore[assignment]
        self._shown, self._due = words, time.monotonic() + EVERY_S


def show_verdict(folder: RunFolder, comparison: Comparison, kind: str = "verdict") -> None:
    """Prefect keeps a history by key: one per experiment, and another for its rehearsals."""
    url, file = report_url(folder.run_id), str(folder.index)
    report = f"[Open the report]({url})" if url else f"Report: {escape(file)}"
    label = "Rehearsal. " if comparison.rehearsal else ""
    words = f"{comparison.experiment} {label}{kind}"
    verdicts = ", ".join(f"{name}: {verdict}" for name, verdict in comparison.verdicts.items())
    with _if_possible():
        create_markdown_artifact(
            f"{report}\n\n{markdown(comparison)}",
            key="-".join(re.findall("[a-z0-9]+", words.lower())),
            description=escape(label + (verdicts or "One variant")),
        )
