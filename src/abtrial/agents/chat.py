"""A model with a system prompt and tools, or a team's own HTTP endpoint."""

import json
import runpy
from collections.abc import Sequence
from typing import Any

from abtrial.agents.agent import Agent, Fault
from abtrial.files.places import CONTAINERS
from abtrial.model.conversation import settings_fault
from abtrial.model.experiment import Plugin, Setup, Variant
from abtrial.model.script import Move
from abtrial.model.transcript import Ending, Offered, Transcript
from abtrial.providers.provider import provider_of
from abtrial.transcript.draft import Draft
from abtrial.transcript.format import Format
from abtrial.transcript.source import Event, TranscriptSource, mappings, sequence, string
from abtrial.transcript.tools import canonical

_ENDINGS: tuple[Ending, ...] = ("completed", "max_turns", "infra_error")


def is_chat(event: Event) -> bool:
    return event.get("type") == "chat.started"


def read_chat(source: TranscriptSource) -> Transcript:
    draft, ended_turn = Draft(), None
    reply: Event = {}
    call: Event = {}
    so_far: Event = {}
    pieces: list[str] = []
    message_ids: set[str] = set()
    for event in draft.events(source):
        kind = event.get("type")
        if so_far and kind != "chat.text":
            so_far["text"], pieces = "".join(pieces), []
        if kind == "chat.started":
            tools = tuple(canonical(string(name)) for name in sequence(event.get("tools")))
            draft.facts["session_id"] = string(event.get("session_id")) or None
            draft.facts["offered"] = Offered(tools=tools)
            ended_turn = None
        elif kind == "chat.text":  # it stands until the whole reply has come, which it may never
            so_far = so_far or draft.add("assistant", message_id=f"#{len(message_ids) + 1}")
            pieces.append(string(event.get("text")))
        elif kind == "chat.reply":
            if so_far and draft.steps[-1] is so_far:
                draft.steps.pop()
            # Some servers give every reply and every call the same id, or none.
            message_id = string(event.get("id"))
            if not message_id or message_id in message_ids:
                message_id += f"#{len(message_ids) + 1}"
            message_ids.add(message_id)
            reply = {"message_id": message_id, "model": string(event.get("model"))}
            for made in mappings(event.get("bot_calls")):
                draft.calls.clear()
                call = draft.call(
                    string(made.get("id")), string(made.get("name")), made.get("input"), **reply
                )
                ok = made.get("ok")
                call.update(text=string(made.get("text")), ok=ok if isinstance(ok, bool) else None)
            draft.calls.clear()
            draft.add("assistant", string(event.get("text")), **reply)
            if event.get("cut"):
                draft.flag("reply_cut")
        elif kind == "chat.call":
            empty = {"kind": "assistant", "text": "", **reply}
            if draft.steps and empty.items() <= draft.steps[-1].items():
                draft.steps.pop()  # an empty reply is a step only if it calls nothing either
            draft.calls.clear()
            name = string(event.get("name"))
            call = draft.call(string(event.get("id")), name, event.get("input"), **reply)
        elif kind == "chat.result":
            call.update(text=string(event.get("text")), ok=event.get("ok") is True)
        elif kind == "chat.ended":
            ending = next((e for e in _ENDINGS if e == event.get("ending")), None)
            draft.end(ending or "agent_error", string(event.get("reason")))
            ended_turn = draft.turn
        else:
            draft.unknown(event)
        so_far = so_far if kind == "chat.text" else {}
    if so_far:
        so_far["text"] = "".join(pieces)
    if ended_turn != draft.turn:
        draft.end("interrupted", "The last turn has no end.")
    return draft.finish("chat")


MAX_TURNS = 20
"""Replies to one user turn, unless `max_turns` says otherwise."""


def _request_setup(variant: Variant) -> dict[str, Any]:
    return {
        **variant.model_dump(mode="json", include={"api", "system_prompt", "settings", "stream"}),
        "model": variant.model or "",
        "tools": {name: tool.model_dump() for name, tool in variant.defined_tools.items()},
        "max_turns": variant.max_turns or MAX_TURNS,
    }


def first_request(variant: Variant, prompt: str) -> tuple[str, dict[str, Any]]:
    """Return the route and body with which a trial of this variant would open."""
    model_for = runpy.run_path(str(CONTAINERS / "chat.py"))["model_for"]
    setup = _request_setup(variant) | {"stream": False}
    model = model_for(setup, [{"role": "user", "content": prompt}])
    return model.route, model.body()


class Chat(Agent):
    options = frozenset({"system_prompt", "settings", "tools", "max_turns", "http", "stream"})
    formats = {"chat": Format(is_chat, read_chat)}
    conversational = True

    @classmethod
    def fault(cls, setup: Setup, plugins: Sequence[Plugin]) -> Fault | None:
        if setup.tools and not setup.defined_tools:
            form = "`NAME: {description, parameters, fixtures}`"
            return "tools", f"agent `chat` takes `tools` as definitions, {form}. Change them."
        if not (setup.model or setup.http):
            return "agent", "agent `chat` needs a `model`, or `http` for your own bot. Add one."
        if fault := settings_fault(setup.settings):
            return "settings", fault
        if not setup.http:
            return None
        if not setup.base_url:
            return "http", "`http` needs your bot's address. Add `base_url`."
        for key in ("tools", "settings", "max_turns", "model", "system_prompt"):
            priced = key == "model" and setup.http.input_tokens
            if getattr(setup, key) and not (priced or setup.http.uses(key)):
                return key, (
                    f"your own bot is sent only `http.body`, which holds no `{key}`. "
                    f"Put what it needs there, or set `{key}: null` in this variant."
                )
        return None

    @classmethod
    def rehearsal_moves(cls, variant: Variant) -> tuple[Move, ...]:
        for name, tool in variant.defined_tools.items():
            return (Move(tool=name, input=tool.fixtures[0].when if tool.fixtures else {}),)
        return ()

    @property
    def rewinds(self) -> bool:
        return not self.variant.http or self.variant.http.sends_history

    @property
    def _folder(self) -> str:
        return f"{self.place.home}/.config/agent"

    def files(self) -> dict[str, str]:
        variant = self.variant
        setup = {
            **_request_setup(variant),
            "gateway": self.gateway_url.removeprefix("http://"),
            "session_id": self.session_id,
            "headers": provider_of(variant).client_headers() | {"session-id": self.session_id},
        }
        return {
            f"{self._folder}/setup.json": json.dumps(setup),
            f"{self._folder}/chat.py": (CONTAINERS / "chat.py").read_text(encoding="utf-8"),
        }

    def argv(self, turn: int) -> list[str]:
        return [self.place.python, "-IS", f"{self._folder}/chat.py", self._folder]

    def stdin(self, prompt: str, heard: str | None) -> str:
        return json.dumps({"say": prompt, "heard": heard})
