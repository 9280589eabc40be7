"""A scripted move, in the tools of an agent that we know only by their definitions."""

from collections.abc import Mapping
from typing import Any

from abtrial.model.script import Move
from abtrial.providers.provider import Json
from abtrial.transcript.tools import EDITORS, canonical, spellings
from abtrial.transcript.values import mapping, sequence

_EDITOR_COMMANDS = {"Read": "view", "Write": "create"}
_PLACEHOLDERS = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


def parameters_of(tool: Json) -> Json:
    return mapping(tool.get("input_schema") or tool.get("parameters"))


def in_own_tools(move: Move, tools: Mapping[str, Json]) -> Move | None:
    """Return the move as a call of one of the tools.

    Return `None` unless some tool does the move's job, and takes its first argument.
    """
    wanted = move.tool or ""
    for name, tool in tools.items():
        is_editor = name in EDITORS and wanted in _EDITOR_COMMANDS
        if not (is_editor or canonical(name) == wanted) or name == "view_image":
            continue
        schema = parameters_of(tool)
        properties = mapping(schema.get("properties"))
        own_keys = [_own_key(wanted, key, properties) for key in move.input]
        if own_keys and not own_keys[0]:
            continue
        tool_input = {}
        for key in sequence(schema.get("required")):
            tool_input[key] = _placeholder(mapping(properties.get(key)))
        if is_editor:
            tool_input["command"] = _EDITOR_COMMANDS[wanted]
        for key, value in zip(own_keys, move.input.values(), strict=True):
            if key:
                tool_input[key] = value
        return Move(say=move.say, tool=name, input=tool_input)
    return None


def _own_key(tool: str, key: str, properties: Json) -> str:
    """Return the property that stands for an argument of one of our tools, or "" if none does."""
    for spelling in spellings(tool, key):
        if spelling in properties:
            return spelling
    return ""


def _placeholder(schema: Json) -> Any:
    """Return a value for a required argument that the move does not give."""
    choices = sequence(schema.get("enum"))
    if choices:
        return choices[0]
    return _PLACEHOLDERS.get(str(schema.get("type")), "A rehearsal.")
