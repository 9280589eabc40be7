"""The Agent Trajectory Interchange Format, which Harbor writes for all of its agents."""

from dataclasses import dataclass, field
from datetime import datetime

from abtrial.model.transcript import Transcript, Usage, total
from abtrial.transcript.draft import Draft, split_input
from abtrial.transcript.opening import note_request
from abtrial.transcript.source import (
    Event,
    TranscriptSource,
    content_text,
    mapping,
    mappings,
    parse,
    parse_count,
    parse_number,
    sequence,
    string,
)
from abtrial.transcript.tools import output_failed

MAX_NESTING = 16

_ERROR_MARKS = ("is_error", "tool_result_is_error", "tool_use_is_error")


def is_atif(document: Event) -> bool:
    return string(document.get("schema_version")).startswith("ATIF") and "steps" in document


def read_atif(source: TranscriptSource) -> Transcript:
    """Several documents in a row are one session: a turn, or a stage, each."""
    draft = _Trajectories(source)
    spends = []
    for document in draft.events(source):
        if isinstance(document.get("steps"), list):
            spends.append(draft.trajectory(document, "", 0))
        else:
            draft.unknown(document)
    if any(map(_delegates, draft.steps)) and not any(s.get("subagent") for s in draft.steps):
        draft.lacks_steps("subagent_missing")
    draft.drop_repeated_turns()
    if not spends:
        draft.end("interrupted", "The output holds no whole trajectory.")
    elif not draft.told:
        draft.lacks_steps()
    spend = _Spend.of(spends)
    span = (max(draft.times) - min(draft.times)).total_seconds() if len(draft.times) > 1 else None
    draft.facts |= {"usage": spend.usage, "cost_usd": spend.cost, "duration_s": span}
    return draft.finish("atif")


def _delegates(step: Event) -> bool:
    return step.get("tool") == "Agent" and step.get("ok") is True


@dataclass(frozen=True)
class _Spend:
    usage: Usage | None = None
    cost: float | None = None

    @staticmethod
    def read(metrics: Event, prefix: str) -> "_Spend":
        whole, read, output, cost = (
            parse_number(metrics.get(prefix + key))
            for key in ("prompt_tokens", "cached_tokens", "completion_tokens", "cost_usd")
        )
        extra = mapping(metrics.get("extra"))
        written = extra.get(f"{prefix}cache_creation_input_tokens") or extra.get(
            f"{prefix}cache_write_input_tokens"
        )
        usage = split_input(
            parse_count(whole), parse_count(read), parse_count(written), parse_count(output)
        )
        return _Spend(None if whole is None and output is None else usage, cost)

    @staticmethod
    def of(parts: "list[_Spend]") -> "_Spend":
        usages = [part.usage for part in parts if part.usage is not None]
        costs = [part.cost for part in parts if part.cost is not None]
        return _Spend(total(usages) if usages else None, sum(costs) if costs else None)


@dataclass
class _Scope:
    """One document, while its steps are read."""

    subagent: str
    depth: int
    model: str
    embedded: dict[str, Event]
    spends: list[_Spend] = field(default_factory=list)


class _Trajectories(Draft):
    def __init__(self, source: TranscriptSource) -> None:
        super().__init__()
        self.source = source
        self.times: list[datetime] = []
        self.told = 0
        """How many steps the documents hold."""
        self.own_turns: list[Event] = []

    def trajectory(self, document: Event, subagent: str, depth: int) -> _Spend:
        """Add a document's steps, and give its totals, which include its subagents'."""
        agent = mapping(document.get("agent"))
        if not subagent:
            self.facts.setdefault("session_id", string(document.get("session_id")) or None)
            self.facts.setdefault("agent_version", string(agent.get("version")) or None)
        embedded = {
            string(child.get("trajectory_id")) or f"subagent-{n}": child
            for n, child in enumerate(mappings(document.get("subagent_trajectories")), 1)
        }
        scope = _Scope(subagent, depth, string(agent.get("model_name")), embedded)
        for step in sequence(document["steps"]):
            if not mapping(step).get("is_copied_context"):
                self._step(step, scope)
        for name in list(embedded):
            self._follow({"trajectory_id": name}, name, scope)
        final = mapping(document.get("final_metrics"))
        stated, own = _Spend.read(final, "total_"), _Spend.of(scope.spends)
        if following := document.get("continued_trajectory_ref"):
            sequel = self._follow({"trajectory_path": following}, subagent, scope)
            if (
                stated.usage
                and sequel.usage
                and sequel.usage.output_tokens >= (stated.usage.output_tokens)
            ):  # a continuation's totals run on from its predecessor's
                return sequel
            return _Spend.of([stated if stated.usage else own, sequel])
        return _Spend(stated.usage or own.usage, own.cost if stated.cost is None else stated.cost)

    def _follow(self, reference: Event, subagent: str, scope: _Scope) -> _Spend:
        document = scope.embedded.pop(string(reference.get("trajectory_id")), None)
        name = string(reference.get("trajectory_path"))
        if document is None and name and self.source.path:
            document = mapping(parse(self.source.read_nearby(self.source.path.parent / name)))
        if (
            not document
            or not isinstance(document.get("steps"), list)
            or scope.depth >= MAX_NESTING
        ):
            self.lacks_steps("part_missing")
            return _Spend()
        spend = self.trajectory(document, subagent, scope.depth + 1)
        scope.spends.append(spend)
        return spend

    def _step(self, given: object, scope: _Scope) -> None:
        step, subagent = self.at(mapping(given)), scope.subagent
        extra, speaker = mapping(step.get("extra")), step.get("source")
        if speaker not in ("user", "agent", "system"):
            self.unread(given, subagent=subagent)
            return
        self.told += 1
        if extra.get("is_sidechain") and not subagent:
            subagent = string(extra.get("agent_id")) or "unknown"
        if self.now:
            self.times.append(self.now)
        scope.spends.append(_Spend.read(mapping(step.get("metrics")), ""))
        text, fields = content_text(step.get("message")), {"subagent": subagent}
        model = string(step.get("model_name")) or scope.model
        if usage := scope.spends[-1].usage:
            note_request(self, model, subagent, usage)
        if speaker == "agent" and model == "<synthetic>":
            self._from_harness(text, subagent)
        elif speaker == "agent":
            if not subagent:
                self.end("completed")
            fields |= {"model": model, "message_id": f"reply-{self.told}"}
            self.say("thinking", string(step.get("reasoning_content")), **fields)
            self.say("assistant", text, **fields)
        elif speaker == "user" and not subagent:
            self.own_turns.append(self.add("user", text))
        else:
            self.say("system", text, **fields)
        calls, listed = [], step.get("tool_calls") or []
        if listed != mappings(listed):
            self.unread(listed, subagent=subagent)
        for call in mappings(listed):
            call_id = string(call.get("tool_call_id"))
            self.calls.pop(call_id, None)  # an id need only be unique within its step
            name = string(call.get("function_name"))
            calls.append(self.call(call_id, name, call.get("arguments"), **fields))
            if _marked(mapping(call.get("extra"))):
                calls[-1]["ok"] = False
        results = mappings(mapping(step.get("observation")).get("results"))
        self._results(results, calls, len(calls) == 1 and _marked(extra), scope)

    def _from_harness(self, text: str, subagent: str) -> None:
        """Claude Code reports a failed request as a reply, and Harbor passes it on as one."""
        failed = not text.startswith("No response requested")
        self.say("error" if failed else "system", text, subagent=subagent)
        if failed and not subagent:
            self.fail(text)

    def _results(self, results: list[Event], calls: list[Event], bad: bool, scope: _Scope) -> None:
        """Results with no id go to the calls in order; a single one answers the whole batch."""
        by_id = {call["call_id"]: call for call in calls if call["call_id"]}
        if calls and len(results) not in (1, len(calls)):
            results = _batched(results)
        for n, result in enumerate(results):
            text = content_text(result.get("content"))
            call_id = string(result.get("source_call_id"))
            answered = [by_id[call_id]] if call_id in by_id else []
            if not call_id:
                answered = calls[n : n + 1] if len(results) == len(calls) else calls
            failed = bad or _marked(mapping(result.get("extra"))) or output_failed(text)
            failed |= text.endswith("[error] tool reported failure")
            for call in answered:
                call["ok"] = call.get("ok", True) and not failed
            if answered:
                answered[-1]["text"] = "\n".join(filter(None, (answered[-1]["text"], text)))
            else:
                self.say("system", text, subagent=scope.subagent)
            for reference in mappings(result.get("subagent_trajectory_ref")):
                parent = answered[-1]["call_id"] if answered else ""
                self._follow(reference, parent or f"subagent-of-step-{self.told}", scope)

    def drop_repeated_turns(self) -> None:
        """Where the documents hold the user's turns, the runner's add only what was first said."""
        if self.own_turns:
            for mine, runners in zip(self.own_turns, self.runners_turns, strict=False):
                mine |= {"kind": runners["kind"], "input": runners["input"]}
            told = set(map(id, self.runners_turns))
            self.steps = [step for step in self.steps if id(step) not in told]


def _batched(results: list[Event]) -> list[Event]:
    """Join the results that name neither a call nor a subagent."""
    own, texts = [], []
    for result in results:
        if result.get("source_call_id") or result.get("subagent_trajectory_ref"):
            own.append(result)
        else:
            texts.append(content_text(result.get("content")))
    return [*own, {"content": texts}] if texts else own


def _marked(extra: Event) -> bool:
    return any(extra.get(mark) is True for mark in _ERROR_MARKS) or extra.get("status") == "failed"
