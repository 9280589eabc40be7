"""Stage 2: the agent's session, how it ended, and what it left behind."""

from contextlib import suppress
from typing import TypeVar

from abtrial.agents.transcripts import read_attempt
from abtrial.conversation.talk import Conversation
from abtrial.files.places import write_whole
from abtrial.model.evidence import AttemptFolder, Evidence
from abtrial.model.record import Record
from abtrial.model.run import Attempt, Verified
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.sandbox.session import ExecFailed, ExecServerDied
from abtrial.trial import collect
from abtrial.trial.endings import ending_of
from abtrial.trial.produced import save_produced
from abtrial.trial.provision import Provisioned, RunContext, is_proven, mark_proven
from abtrial.trial.touched import save_tests
from abtrial.trial.verify import Verifier

Kept = TypeVar("Kept", bound=Record)


def run_trial(worker: RunContext, ready: Provisioned) -> Evidence:
    trial = ready.trial
    session = ready.session
    conversation = Conversation(session, worker.gateway, trial, ready.token)
    checks = worker.run.experiment.seeds[trial.seed].verify
    frozen = worker.frozen_files(session.variant)
    tests = save_tests(session.box, checks, ready.files_before, frozen)
    with worker.block.together(trial):
        conversation.run()
        session.model.close()
    attempt = Attempt(
        ending="completed",
        format=session.agent.format,
        turns=tuple(session.turns),
        token=ready.token.value,
        session_id=session.agent.session_id if session.agent.record_folder else None,
        started_at=ready.started_at,
        duration_s=session.seconds,
        exit_code=session.exit_code,
        agent_version=session.variant.agent_version,
        image=session.box.image or None,
        workspace=session.box.place.workspace,
        plugin_roots=session.box.place.plugins,
        metrics=conversation.metrics(),
        stopped_at_choice="completed" in session.model.faults,
    )
    proven = is_proven(worker.folder, trial.variant)
    transcript = read_attempt(session.folder, attempt, session.variant.agent)
    ending, reason, flags, healthy = ending_of(session, transcript, proven)
    flags += conversation.flags
    verified = _collect(worker, ready, tests) if ending in SCORED_ENDINGS else ()
    if ending in SCORED_ENDINGS and (paused := session.pause_fault()):  # such as during `verify`
        ending = "infra_error"
        reason = paused
        verified = ()
    ended = {"ending": ending, "reason": reason or conversation.note, "verified": verified}
    save_attempt(worker, session.folder, attempt.model_copy(update=ended | {"flags": flags}))
    if healthy and not proven:
        mark_proven(worker.folder, trial.variant)
    return worker.scorer.evidence(trial)


def save_attempt(worker: RunContext, folder: AttemptFolder, attempt: Attempt) -> None:
    """Only what the agent, a user or a command wrote is redacted, never a name or a number."""

    def redacted(record: Kept, *fields: str) -> Kept:
        texts = {name: text for name in fields if (text := getattr(record, name))}
        return record.model_copy(
            update={k: worker.gateway.redact.text(v) for k, v in texts.items()}
        )

    parts = {
        "turns": tuple(
            redacted(turn, "prompt", "said", "heard", "reply_heard") for turn in attempt.turns
        ),
        "verified": tuple(redacted(verified, "output") for verified in attempt.verified),
    }
    write_whole(
        folder.record, redacted(attempt, "reason").model_copy(update=parts).model_dump_json()
    )


def _collect(
    worker: RunContext, ready: Provisioned, tests: dict[str, bytes]
) -> tuple[Verified, ...]:
    """If the agent has wrecked its sandbox, the attempt stands with what could be saved."""
    session, box, redact = ready.session, ready.session.box, worker.gateway.redact
    try:
        try:
            box.sweep()
        except ExecServerDied:  # by a process that the agent left behind
            box.revive()
            box.sweep()
        with suppress(ExecFailed):
            collect.save_record(session, redact)
        frozen = worker.frozen_files(session.variant)
        changes = collect.changes_in(box, ready.files_before, frozen, tests)
        if diff := collect.diff_of(changes, redact):
            write_whole(session.folder.diff, diff)
        if expect := worker.run.experiment.expectations.get(ready.trial.seed):
            save_produced(session, expect, ready.names_before, redact)
    except (ExecServerDied, ExecFailed):
        unseen = "The agent left a sandbox that could not be looked through."
        checks = worker.run.experiment.seeds[ready.trial.seed].verify
        return tuple(Verified(name=c.name, exit_code=None, output=unseen) for c in checks)
    verifier = Verifier(box, session.env(), worker.folder.inputs, ready.since, redact)
    return tuple(verifier.verify(worker.run.experiment.seeds[ready.trial.seed].verify, changes))
