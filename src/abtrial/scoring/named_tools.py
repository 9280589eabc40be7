"""Notice when a rule looks for a tool that the agent was never offered."""

import re
from collections.abc import Iterable, Sequence

from abtrial.model.checks import Rule
from abtrial.model.flags import code_of, make_flag, normalize_flag
from abtrial.model.transcript import Transcript
from abtrial.transcript.tools import canonical

_NAMES = r'"[^"\\]+"(?:\s*,\s*"[^"\\]+")*'
_NAMED_TOOLS = re.compile(
    rf'\.(?:name|tool)\s*[=!]=\s*("[^"\\]+")|("[^"\\]+")\s*[=!]=\s*\.(?:name|tool)\b'
    rf"|(?:\bis_tool\(|\.(?:name|tool)\s*\|\s*IN\(|\bIN\(\.(?:name|tool)\s*;)\s*({_NAMES})"
)
_HELPER_TOOLS = {r"\btodo_(created|completed)\b": ("TaskCreate", "TodoWrite")}

NamedTools = dict[tuple[str, ...], str]
"""Groups of tools of which any one will do, each with the first place that looks for it."""


def named_tools(definitions: str, rules: Sequence[Rule]) -> NamedTools:
    """Find the tools that the rules and their definitions look for."""
    programs = {f"rule {rule.name}": rule.jq for rule in rules}
    programs["the definitions"] = definitions
    named: NamedTools = {}
    for place, program in programs.items():
        code = re.sub(r"(?m)^\s*#.*", "", program)
        for match in _NAMED_TOOLS.finditer(code):
            for tool in re.findall(r'"([^"]+)"', match[match.lastindex or 0]):
                named.setdefault((tool,), place)
        for pattern, tools in _HELPER_TOOLS.items():
            if re.search(pattern, code):
                named.setdefault(tools, place)
    return named


def tool_flags(named: NamedTools, transcript: Transcript) -> list[str]:
    """Return a flag for each named tool that the trial was not offered."""
    offered = transcript.offered.tools if transcript.offered else ()
    known = {step.tool for step in transcript.steps}
    known.update(offered)
    flags = []
    for tools, place in named.items():
        if not known.isdisjoint(tools):
            continue
        names = " or ".join(tools)
        usual_name = canonical(tools[0])
        if usual_name != tools[0]:
            detail = f"{names} (in {place}; rules call it {usual_name})"
            flags.append(make_flag("tool_not_offered", detail))
        elif offered:
            flags.append(make_flag("tool_not_offered", f"{names} (in {place})"))
    return flags


def tool_warnings(flags_by_trial: Iterable[Iterable[str]]) -> list[str]:
    """Return a sentence for each tool that a rule names and that no trial was offered."""
    never_offered: set[str] | None = None
    for flags in flags_by_trial:
        not_offered = set()
        for text in flags:
            if code_of(text) == "tool_not_offered":
                not_offered.add(normalize_flag(text).partition(": ")[2])
        if never_offered is None:
            never_offered = not_offered
        else:
            never_offered &= not_offered
    return [
        f"No trial was offered the tool {tool}, so no call can match it."
        for tool in sorted(never_offered or ())
    ]
