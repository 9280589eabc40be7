"""Compare the transcript with the gateway's log of the agent's requests."""

from collections.abc import Sequence

from abtrial.agents.transcripts import format_of
from abtrial.model.evidence import Evidence
from abtrial.model.results import Finding
from abtrial.model.run import Exchange
from abtrial.model.transcript import Usage, sum_usage

GATEWAY_LOG = "gateway log"


def gateway_findings(evidence: Evidence) -> list[Finding]:
    """Compare the session id, the tool calls and the tokens."""
    if evidence.attempt.imported or not evidence.exchanges:
        return []
    transcript_format = format_of(evidence.transcript.format, evidence.variant.agent)
    if transcript_format.from_gateway:
        # The gateway wrote the transcript, so it would only agree with itself.
        return []
    main = main_exchanges(evidence)
    cut_off = any(exchange.error and exchange.status == 200 for exchange in evidence.exchanges)
    complete = evidence.attempt.whole and not cut_off

    findings = _compare_session_ids(evidence, main)
    if transcript_format.keeps_call_ids:
        findings.append(_compare_calls(evidence, main, complete))
    if complete:
        findings += _compare_tokens(evidence, main)
    return findings


def main_exchanges(evidence: Evidence) -> list[Exchange]:
    """Return the exchanges that gave the main agent's replies, and not hooks' or subagents'."""
    reply_ids = {step.message_id for step in evidence.transcript.replies}
    with_reply = []
    with_calls = []
    for exchange in evidence.exchanges:
        if exchange.status != 200 or exchange.subagent:
            continue
        if exchange.message_id and exchange.message_id in reply_ids:
            with_reply.append(exchange)
        if exchange.call_ids:
            with_calls.append(exchange)
    # Where the transcript keeps no message ids, only the agent's own requests lead to tool calls.
    return with_reply or with_calls


def _compare_session_ids(evidence: Evidence, main: Sequence[Exchange]) -> list[Finding]:
    in_transcript = evidence.transcript.session_id
    in_log = {exchange.session_id for exchange in main} - {""}
    if not in_transcript or not in_log:
        return []
    logged = ", ".join(sorted(in_log))
    agree = in_log == {in_transcript}
    return [Finding.against(GATEWAY_LOG, "session_id", in_transcript, logged, agree)]


def _compare_tokens(evidence: Evidence, main: Sequence[Exchange]) -> list[Finding]:
    usage = evidence.transcript.usage
    # Hooks and helpers make requests that the agent's total may leave out.
    least = sum_usage(exchange.usage for exchange in main)
    most = sum_usage(exchange.usage for exchange in evidence.exchanges)
    if not usage or most == Usage():
        return []
    agree = usage.within(least, most)
    return [Finding.against(GATEWAY_LOG, "tokens", str(usage), str(most), agree)]


def _compare_calls(evidence: Evidence, main: Sequence[Exchange], complete: bool) -> Finding:
    """Look for calls that only the transcript has and, if it is complete, for calls it lacks."""
    calls = evidence.transcript.calls
    served_ids: set[str] = set()
    cut_replies = set()
    for exchange in evidence.exchanges:
        served_ids.update(exchange.call_ids)
        if exchange.error:
            cut_replies.add(exchange.message_id)
    invented = []
    for call in calls:
        if call.call_id not in served_ids and call.message_id not in cut_replies:
            invented.append(call)
    logged_ids = _main_call_ids(evidence, main)
    missing: set[str] = set()
    if complete:
        missing = set(logged_ids) - {call.call_id for call in calls}

    in_log = f"{len(logged_ids)} calls"
    if invented:
        in_log += f"; the model never made the call at step {invented[0].step}"
    if missing:
        in_log += f"; {len(missing)} are not in the transcript"
    in_transcript = f"{sum(not call.subagent for call in calls)} calls"
    agree = not invented and not missing
    return Finding.against(GATEWAY_LOG, "calls", in_transcript, in_log, agree)


def _main_call_ids(evidence: Evidence, main: Sequence[Exchange]) -> list[str]:
    """Return the id of each call that the main agent's model made in its session."""
    models = {exchange.model for exchange in main}
    sessions = {exchange.session_id for exchange in main}
    call_ids: list[str] = []
    for exchange in evidence.exchanges:
        if not exchange.subagent and exchange.model in models and exchange.session_id in sessions:
            call_ids += exchange.call_ids
    return call_ids
