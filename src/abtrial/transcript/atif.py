"""The Agent Trajectory Interchange Format, which Harbor writes for all of its agents."""

from dataclasses import dataclass, field
from datetime import datetime

from abtrial.model.transcript import Transcript, Usage, sum_usage
from abtrial.transcript.draft import Draft, usage_from_totals
from abtrial.transcript.source import TranscriptSource
from abtrial.transcript.tools import output_failed
from abtrial.transcript.values import (
    Event,
    content_text,
    mapping,
    mappings,
    parse,
    parse_count,
    parse_number,
    sequence,
    string,
)

MAX_NESTING = 16

_ERROR_MARKS = ("is_error", "tool_result_is_error", "tool_use_is_error")


def is_atif(document: Event) -> bool:
    return string(document.get("schema_version")).startswith("ATIF") and "steps" in document


def read_atif(source: TranscriptSource) -> Transcript:
    """Read ATIF. Several documents in a row are one session, with a turn or a stage in each."""
    reader = _AtifReader(source)
    spends = []
    for document in reader.events(source):
        if isinstance(document.get("steps"), list):
            spends.append(reader.add_trajectory(document, subagent="", depth=0))
        else:
            reader.unknown(document)
    if _lacks_subagent_steps(reader.steps):
        reader.mark_steps_missing("subagent_missing")
    reader.drop_repeated_turns()
    if not spends:
        reader.end("interrupted", "The output holds no whole trajectory.")
    elif not reader.step_count:
        reader.mark_steps_missing()
    spend = _add_spends(spends)
    duration_s = None
    if len(reader.times) > 1:
        duration_s = (max(reader.times) - min(reader.times)).total_seconds()
    reader.facts |= {"usage": spend.usage, "cost_usd": spend.cost, "duration_s": duration_s}
    return reader.finish("atif")


def _lacks_subagent_steps(steps: list[Event]) -> bool:
    """Tell whether a subagent was started, and yet no step belongs to a subagent."""
    started = False
    for step in steps:
        if step.get("subagent"):
            return False
        if step.get("tool") == "Agent" and step.get("ok") is True:
            started = True
    return started


@dataclass(frozen=True)
class _Spend:
    """Tokens and dollars. Each is `None` if it was not reported."""

    usage: Usage | None = None
    cost: float | None = None


def _read_spend(metrics: Event, prefix: str = "") -> _Spend:
    """Read a step's metrics or, with the prefix `total_`, a document's final metrics."""
    prompt = parse_number(metrics.get(f"{prefix}prompt_tokens"))
    output = parse_number(metrics.get(f"{prefix}completion_tokens"))
    cost = parse_number(metrics.get(f"{prefix}cost_usd"))
    if prompt is None and output is None:
        return _Spend(cost=cost)
    extra = mapping(metrics.get("extra"))
    cache_write = extra.get(f"{prefix}cache_creation_input_tokens")
    if not cache_write:
        cache_write = extra.get(f"{prefix}cache_write_input_tokens")
    usage = usage_from_totals(
        prompt=parse_count(prompt),
        cache_read=parse_count(metrics.get(f"{prefix}cached_tokens")),
        cache_write=parse_count(cache_write),
        output=parse_count(output),
    )
    return _Spend(usage, cost)


def _add_spends(spends: list[_Spend]) -> _Spend:
    usages = []
    costs = []
    for spend in spends:
        if spend.usage is not None:
            usages.append(spend.usage)
        if spend.cost is not None:
            costs.append(spend.cost)
    return _Spend(sum_usage(usages) if usages else None, sum(costs) if costs else None)


def _with_continuation(stated: _Spend, counted: _Spend, continuation: _Spend) -> _Spend:
    """Combine a document's totals with those of the document that continues it."""
    if not stated.usage:
        return _add_spends([counted, continuation])
    if continuation.usage and continuation.usage.output_tokens >= stated.usage.output_tokens:
        # The continuation's totals run on from those of the document before it.
        return continuation
    return _add_spends([stated, continuation])


@dataclass
class _Scope:
    """One document, while its steps are read."""

    subagent: str
    depth: int
    model: str
    embedded: dict[str, Event]
    """The subagents' documents that it holds and that have not been read yet, by id."""
    spends: list[_Spend] = field(default_factory=list)


class _AtifReader(Draft):
    def __init__(self, source: TranscriptSource) -> None:
        super().__init__()
        self.source = source
        self.times: list[datetime] = []
        self.step_count = 0
        """How many ATIF steps have been read."""
        self.recorded_turns: list[Event] = []
        """The user turns that the documents hold."""

    def add_trajectory(self, document: Event, subagent: str, depth: int) -> _Spend:
        """Add a document's steps and return its totals, which include its subagents'."""
        agent = mapping(document.get("agent"))
        if not subagent:
            self.facts.setdefault("session_id", string(document.get("session_id")) or None)
            self.facts.setdefault("agent_version", string(agent.get("version")) or None)
        embedded = {}
        for number, child in enumerate(mappings(document.get("subagent_trajectories")), 1):
            embedded[string(child.get("trajectory_id")) or f"subagent-{number}"] = child
        scope = _Scope(subagent, depth, string(agent.get("model_name")), embedded)
        for step in sequence(document["steps"]):
            if not mapping(step).get("is_copied_context"):
                self._add_step(step, scope)
        # No step referred to the subagents that are left.
        for trajectory_id in list(embedded):
            self._follow_reference({"trajectory_id": trajectory_id}, trajectory_id, scope)
        stated = _read_spend(mapping(document.get("final_metrics")), prefix="total_")
        counted = _add_spends(scope.spends)
        next_path = document.get("continued_trajectory_ref")
        if next_path:
            continuation = self._follow_reference({"trajectory_path": next_path}, subagent, scope)
            return _with_continuation(stated, counted, continuation)
        cost = stated.cost
        if cost is None:
            cost = counted.cost
        return _Spend(stated.usage or counted.usage, cost)

    def _follow_reference(self, reference: Event, subagent: str, scope: _Scope) -> _Spend:
        """Add the embedded document or the file that a reference names, and return its totals."""
        document = scope.embedded.pop(string(reference.get("trajectory_id")), None)
        path = string(reference.get("trajectory_path"))
        if document is None and path and self.source.path:
            document = mapping(parse(self.source.read_nearby(self.source.path.parent / path)))
        too_deep = scope.depth >= MAX_NESTING
        if too_deep or not document or not isinstance(document.get("steps"), list):
            self.mark_steps_missing("part_missing")
            return _Spend()
        spend = self.add_trajectory(document, subagent, scope.depth + 1)
        scope.spends.append(spend)
        return spend

    def _add_step(self, raw_step: object, scope: _Scope) -> None:
        step = mapping(raw_step)
        self.note_time(step)
        if step.get("source") not in ("user", "agent", "system"):
            self.unread(raw_step, subagent=scope.subagent)
            return
        self.step_count += 1
        extra = mapping(step.get("extra"))
        subagent = scope.subagent
        if extra.get("is_sidechain") and not subagent:
            subagent = string(extra.get("agent_id")) or "unknown"
        if self.now:
            self.times.append(self.now)
        model = string(step.get("model_name")) or scope.model
        spend = _read_spend(mapping(step.get("metrics")))
        scope.spends.append(spend)
        if spend.usage:
            self.note_request(model, subagent, spend.usage)
        fields = self._add_message(step, model, subagent)
        calls = self._add_calls(step.get("tool_calls") or [], fields)
        results = mappings(mapping(step.get("observation")).get("results"))
        # An error mark on the step itself does not say which of several calls failed.
        step_failed = len(calls) == 1 and _is_marked_failed(extra)
        self._add_results(results, calls, step_failed, scope)

    def _add_message(self, step: Event, model: str, subagent: str) -> Event:
        """Add what was said in a step, and return the fields that its calls share."""
        text = content_text(step.get("message"))
        speaker = step["source"]
        fields = {"subagent": subagent}
        if speaker == "agent" and model == "<synthetic>":
            self._add_synthetic_reply(text, subagent)
        elif speaker == "agent":
            if not subagent:
                self.end("completed")
            fields |= {"model": model, "message_id": f"reply-{self.step_count}"}
            self.say("thinking", string(step.get("reasoning_content")), **fields)
            self.say("assistant", text, **fields)
        elif speaker == "user" and not subagent:
            self.recorded_turns.append(self.add("user", text))
        else:
            self.say("system", text, **fields)
        return fields

    def _add_synthetic_reply(self, text: str, subagent: str) -> None:
        """Add a reply that no model wrote.

        Claude Code reports a failed request as a reply, and Harbor passes it on as one.
        """
        if text.startswith("No response requested"):
            self.say("system", text, subagent=subagent)
            return
        self.say("error", text, subagent=subagent)
        if not subagent:
            self.fail(text)

    def _add_calls(self, tool_calls: object, fields: Event) -> list[Event]:
        if tool_calls != mappings(tool_calls):
            self.unread(tool_calls, subagent=fields["subagent"])
        calls = []
        for tool_call in mappings(tool_calls):
            call_id = string(tool_call.get("tool_call_id"))
            # An id need only be unique within its step.
            self.calls.pop(call_id, None)
            name = string(tool_call.get("function_name"))
            call = self.call(call_id, name, tool_call.get("arguments"), **fields)
            if _is_marked_failed(mapping(tool_call.get("extra"))):
                call["ok"] = False
            calls.append(call)
        return calls

    def _add_results(
        self, results: list[Event], calls: list[Event], step_failed: bool, scope: _Scope
    ) -> None:
        """Match a step's results to its calls.

        Results with no id go to the calls in order, and a single one answers all of them.
        """
        calls_by_id = {call["call_id"]: call for call in calls}
        if calls and len(results) not in (1, len(calls)):
            results = _join_anonymous_results(results)
        for index, result in enumerate(results):
            call_id = string(result.get("source_call_id"))
            if not call_id and len(results) == len(calls):
                answered = [calls[index]]
            elif not call_id:
                answered = calls
            elif call_id in calls_by_id:
                answered = [calls_by_id[call_id]]
            else:
                answered = []
            self._add_result(result, answered, step_failed, scope)

    def _add_result(
        self, result: Event, answered: list[Event], step_failed: bool, scope: _Scope
    ) -> None:
        """Give a result's outcome to the calls that it answers, and its text to the last one."""
        text = content_text(result.get("content"))
        failed = (
            step_failed
            or _is_marked_failed(mapping(result.get("extra")))
            or output_failed(text)
            or text.endswith("[error] tool reported failure")
        )
        for call in answered:
            call["ok"] = call.get("ok", True) and not failed
        parent_id = ""
        if answered:
            last_call = answered[-1]
            last_call["text"] = "\n".join(filter(None, (last_call["text"], text)))
            parent_id = last_call["call_id"]
        else:
            self.say("system", text, subagent=scope.subagent)
        for reference in mappings(result.get("subagent_trajectory_ref")):
            subagent = parent_id or f"subagent-of-step-{self.step_count}"
            self._follow_reference(reference, subagent, scope)

    def drop_repeated_turns(self) -> None:
        """Drop the runner's user turns if the documents hold their own.

        Each recorded turn first takes over what only the runner knows, such as what the user
        said before the turn was altered.
        """
        if not self.recorded_turns:
            return
        for recorded, from_runner in zip(self.recorded_turns, self.runner_turns, strict=False):
            recorded["kind"] = from_runner["kind"]
            recorded["input"] = from_runner["input"]
        repeated = set(map(id, self.runner_turns))
        self.steps = [step for step in self.steps if id(step) not in repeated]


def _join_anonymous_results(results: list[Event]) -> list[Event]:
    """Join the results that name neither a call nor a subagent into one, which comes last."""
    joined = []
    texts = []
    for result in results:
        if result.get("source_call_id") or result.get("subagent_trajectory_ref"):
            joined.append(result)
        else:
            texts.append(content_text(result.get("content")))
    if texts:
        joined.append({"content": texts})
    return joined


def _is_marked_failed(extra: Event) -> bool:
    if extra.get("status") == "failed":
        return True
    return any(extra.get(mark) is True for mark in _ERROR_MARKS)
