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
from abtrial.report.links import report_url
from abtrial.report.markdown import escape, markdown
from abtrial.running.dispatch import Progress
from abtrial.store.folder import RunFolder
from abtrial.text import printable

UPDATE_EVERY_S = 5


def warn(message: str) -> None:
    """Write a warning, without its secrets, to the flow run's log."""
    get_run_logger().warning("%s", printable(redact_text(message)))


@contextmanager
def _warning_on_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"Prefect's UI could not be updated: {type(error).__name__}")


def name_flow_run(name: str) -> None:
    context = FlowRunContext.get()
    assert context and context.flow_run
    with _warning_on_error():
        context.client.set_flow_run_name(context.flow_run.id, name)


class ProgressBar:
    """A progress artifact, which is updated every few seconds at most."""

    def __init__(self) -> None:
        self._id: UUID | None = None
        self._shown = ""
        self._next_update = 0.0

    def show(self, progress: Progress, last: bool = False) -> None:
        text = f"{progress.finished} of {progress.planned} trials finished, {progress.lost} lost"
        if progress.evidence:
            text += f"; {escape(progress.evidence)}"
        too_soon = time.monotonic() < self._next_update and not last
        if text == self._shown or too_soon:
            return
        percent = 100 * progress.finished / progress.planned
        with _warning_on_error():
            if self._id:
                update_progress_artifact(self._id, percent, text)
            else:
                self._id = create_progress_artifact(percent, description=text)  # type: ignore[assignment]
        self._shown = text
        self._next_update = time.monotonic() + UPDATE_EVERY_S


def show_verdict(folder: RunFolder, comparison: Comparison, kind: str = "verdict") -> None:
    """Show the comparison as a Markdown artifact.

    Prefect keeps a history for each key. An experiment has one key, and its rehearsals another.
    """
    url = report_url(folder.run_id)
    report = f"[Open the report]({url})" if url else f"Report: {escape(str(folder.index))}"
    label = "Rehearsal. " if comparison.rehearsal else ""
    key_words = re.findall("[a-z0-9]+", f"{comparison.experiment} {label}{kind}".lower())
    verdicts = ", ".join(f"{name}: {verdict}" for name, verdict in comparison.verdicts.items())
    with _warning_on_error():
        create_markdown_artifact(
            f"{report}\n\n{markdown(comparison)}",
            key="-".join(key_words),
            description=escape(label + (verdicts or "One variant")),
        )
