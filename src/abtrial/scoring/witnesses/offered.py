"""What a variant declares, against what the agent was offered."""

import re
from collections.abc import Iterable, Iterator, Sequence

from abtrial.agents.agent import AGENTS
from abtrial.agents.plugins import replaced_servers
from abtrial.model.checks import Rule
from abtrial.model.experiment import Variant
from abtrial.model.flags import code_of, coded, flag
from abtrial.model.results import Checked, Finding
from abtrial.model.transcript import Offered, Transcript
from abtrial.transcript.tools import canonical

_NAMES = r'"[^"\\]+"(?:\s*,\s*"[^"\\]+")*'
_NAMED_TOOLS = re.compile(
    rf'\.(?:name|tool)\s*[=!]=\s*("[^"\\]+")|("[^"\\]+")\s*[=!]=\s*\.(?:name|tool)\b'
    rf"|(?:\bis_tool\(|\.(?:name|tool)\s*\|\s*IN\(|\bIN\(\.(?:name|tool)\s*;)\s*({_NAMES})"
)
_HELPER_TOOLS = {r"\btodo_(created|completed)\b": ("TaskCreate", "TodoWrite")}
_DECORATION = re.compile(
    r"^.*(/|anthropic\.)|\[.*\]$|([-@]\d{8}|-\d{4}-\d\d-\d\d|[-:]latest|@main)?(-v\d+:\d+)?$"
)


def same_model(one: str, other: str) -> bool:
    """Ignores a provider's prefix and a snapshot's date. An alias matches its whole family."""
    short, long = sorted((_DECORATION.sub("", name.lower()) for name in (one, other)), key=len)
    return short == long or (short.isalpha() and short in long.split("-"))


def variant_faults(variant: Variant, transcript: Transcript) -> list[str]:
    """Why the agent did not get the variant that was declared. Empty when it did, or cannot say."""
    return [checked.fault for checked in _checks(variant, transcript) if checked.fault]


def variant_findings(variant: Variant, transcript: Transcript) -> list[Finding]:
    return [checked.finding for checked in _checks(variant, transcript)]


def _checks(variant: Variant, transcript: Transcript) -> Iterator[Checked]:
    if transcript.offered is not None:
        if transcript.offered.sent is None:
            yield from _offers(variant, transcript.offered)
        yield from AGENTS.find(variant.agent).start_checks(variant, transcript)


def _offer(subject: str, said: str, agree: bool, fault: str = "") -> Checked:
    finding = Finding.of_variant("offered", subject, "declared", "transcript", said, agree)
    return Checked(finding, "" if agree else fault)


def _listed(subject: str, found: bool, fault: str = "") -> Checked:
    return _offer(subject, "offered" if found else "not offered", found, fault)


def _offers(variant: Variant, offered: Offered) -> Iterator[Checked]:
    where = f"variant {variant.name}"
    for error in offered.errors:
        named = [plugin for plugin in variant.plugins if plugin.name in error] or variant.plugins
        origins = ", ".join(plugin.origin for plugin in named) or where
        yield _offer("plugins", error, False, f"{origins}: the agent reported: {error}")
    for plugin in variant.plugins:
        loaded = plugin.name in offered.plugins
        fault = f"{plugin.origin}/.claude-plugin/plugin.json: the plugin was not loaded."
        yield _listed(f"plugin {plugin.name}", loaded, fault)
        for skill in plugin.skills if loaded else ():
            found = f"{plugin.name}:{skill}" in offered.skills
            yield _listed(f"skill {skill}", found, _unoffered(f"{plugin.origin}/skills", skill))
    for skill in variant.skills:
        trees = " or ".join(t.origin for t in (variant.overlay, variant.workspace) if t) or where
        fault = _unoffered(f"{trees}/.claude/skills", skill)
        yield _listed(f"skill {skill}", skill in offered.skills, fault)
    for server in variant.mcp:
        if server not in offered.mcp and replaced_servers(variant, server):
            continue  # it is checked under the plugin's name for it
        status = offered.mcp.get(server, "not offered")
        fault = f"{where}: the MCP server {server} did not start ({status}). Check its `command`."
        yield _offer(f"mcp {server}", status, status in ("connected", "pending"), fault)
    if variant.model and offered.model:
        fault = f"{where}: the model is {offered.model}, not {variant.model}. Give a full model id."
        same = same_model(variant.model, offered.model)
        yield _offer(f"model {variant.model}", offered.model, same, fault)
    for tool in variant.tools or ():
        yield _listed(f"tool {tool}", canonical(tool) in offered.tools)
    if variant.tools is not None and any(plugin.skills for plugin in variant.plugins):
        yield _listed("the Skill tool, which loads skills", "Skill" in offered.tools)


def _unoffered(folder: str, skill: str) -> str:
    return (
        f"{folder}/{skill}/SKILL.md: the skill was not offered to the agent. "
        "Check that its front matter is valid YAML."
    )


def named_tools(definitions: str, rules: Sequence[Rule]) -> dict[tuple[str, ...], str]:
    """The tools that rules look for, with the first place that does. Any one of a group will do."""
    places = {**{f"rule {rule.name}": rule.jq for rule in rules}, "the definitions": definitions}
    named: dict[tuple[str, ...], str] = {}
    for place, text in places.items():
        code = re.sub(r"(?m)^\s*#.*", "", text)
        for found in _NAMED_TOOLS.finditer(code):
            for tool in re.findall(r'"([^"]+)"', found[found.lastindex or 0]):
                named.setdefault((tool,), place)
        for pattern, tools in _HELPER_TOOLS.items():
            if re.search(pattern, code):
                named.setdefault(tools, place)
    return named


def tool_flags(named: dict[tuple[str, ...], str], transcript: Transcript) -> list[str]:
    """A flag for each named tool that the trial was not offered."""
    offered = transcript.offered.tools if transcript.offered else ()
    known = {*offered, *(step.tool for step in transcript.steps)}
    flags = []
    for tools, place in named.items():
        renamed = canonical(tools[0]) != tools[0]
        if known.isdisjoint(tools) and (offered or renamed):
            hint = f"; rules call it {canonical(tools[0])}" if renamed else ""
            flags.append(flag("tool_not_offered", f"{' or '.join(tools)} (in {place}{hint})"))
    return flags


def tool_warnings(flags_by_trial: Iterable[Iterable[str]]) -> list[str]:
    """One sentence for each tool that a rule names and that no trial was offered."""
    shared: set[str] | None = None
    for flags in flags_by_trial:
        named = {coded(f).partition(": ")[2] for f in flags if code_of(f) == "tool_not_offered"}
        shared = named if shared is None else shared & named
    return [
        f"No trial was offered the tool {tool}, so no call can match it."
        for tool in sorted(shared or ())
    ]
