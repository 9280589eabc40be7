"""Compare what a variant declares with what the agent says that it was offered."""

from collections.abc import Iterator

from abtrial.agents.agent import AGENTS
from abtrial.agents.plugins import replaced_servers
from abtrial.model.evidence import Evidence
from abtrial.model.results import Checked, Finding
from abtrial.model.transcript import Offered, Transcript
from abtrial.model.variant import Variant
from abtrial.scoring.witnesses.models import same_model
from abtrial.transcript.tools import canonical


def offered_findings(evidence: Evidence) -> list[Finding]:
    """Check that the agent got each part of its variant."""
    if evidence.attempt.imported:
        return []
    return variant_findings(evidence.variant, evidence.transcript)


def variant_findings(variant: Variant, transcript: Transcript) -> list[Finding]:
    """Return a finding for each part of the variant that the transcript can speak to."""
    return [checked.finding for checked in _check_variant(variant, transcript)]


def variant_faults(variant: Variant, transcript: Transcript) -> list[str]:
    """List how the agent did not get the declared variant. It is empty if none can be seen."""
    return [checked.fault for checked in _check_variant(variant, transcript) if checked.fault]


def _check_variant(variant: Variant, transcript: Transcript) -> Iterator[Checked]:
    offered = transcript.offered
    if offered is None:
        return
    if offered.sent is None:
        yield from _check_plugins(variant, offered)
        yield from _check_skills(variant, offered)
        yield from _check_servers(variant, offered)
        yield from _check_model(variant, offered)
        yield from _check_tools(variant, offered)
    yield from AGENTS.find(variant.agent).start_checks(variant, transcript)


def _check_plugins(variant: Variant, offered: Offered) -> Iterator[Checked]:
    for error in offered.errors:
        suspects = [plugin for plugin in variant.plugins if plugin.name in error] or variant.plugins
        where = ", ".join(plugin.origin for plugin in suspects) or f"variant {variant.name}"
        fault = f"{where}: the agent reported: {error}"
        yield _checked("plugins", error, agree=False, fault=fault)
    for plugin in variant.plugins:
        loaded = plugin.name in offered.plugins
        fault = f"{plugin.origin}/.claude-plugin/plugin.json: the plugin was not loaded."
        yield _presence(f"plugin {plugin.name}", loaded, fault)
        if not loaded:
            continue
        for skill in plugin.skills:
            found = f"{plugin.name}:{skill}" in offered.skills
            yield _presence(f"skill {skill}", found, _skill_fault(f"{plugin.origin}/skills", skill))


def _check_skills(variant: Variant, offered: Offered) -> Iterator[Checked]:
    origins = [tree.origin for tree in (variant.overlay, variant.workspace) if tree]
    where = " or ".join(origins) or f"variant {variant.name}"
    for skill in variant.skills:
        fault = _skill_fault(f"{where}/.claude/skills", skill)
        yield _presence(f"skill {skill}", skill in offered.skills, fault)


def _check_servers(variant: Variant, offered: Offered) -> Iterator[Checked]:
    for server in variant.mcp:
        if server not in offered.mcp and replaced_servers(variant, server):
            continue  # It is checked under the plugin's name for it.
        status = offered.mcp.get(server, "not offered")
        fault = (
            f"variant {variant.name}: the MCP server {server} did not start ({status}). "
            "Check its `command`."
        )
        started = status in ("connected", "pending")
        yield _checked(f"mcp {server}", status, agree=started, fault=fault)


def _check_model(variant: Variant, offered: Offered) -> Iterator[Checked]:
    if not variant.model or not offered.model:
        return
    fault = (
        f"variant {variant.name}: the model is {offered.model}, not {variant.model}. "
        "Give a full model id."
    )
    agree = same_model(variant.model, offered.model)
    yield _checked(f"model {variant.model}", offered.model, agree=agree, fault=fault)


def _check_tools(variant: Variant, offered: Offered) -> Iterator[Checked]:
    if variant.tools is None:
        return
    for tool in variant.tools:
        yield _presence(f"tool {tool}", canonical(tool) in offered.tools)
    if any(plugin.skills for plugin in variant.plugins):
        yield _presence("the Skill tool, which loads skills", "Skill" in offered.tools)


def _checked(subject: str, said: str, *, agree: bool, fault: str) -> Checked:
    finding = Finding.of_variant("offered", subject, "declared", "transcript", said, agree)
    if agree:
        return Checked(finding)
    return Checked(finding, fault)


def _presence(subject: str, found: bool, fault: str = "") -> Checked:
    said = "offered" if found else "not offered"
    return _checked(subject, said, agree=found, fault=fault)


def _skill_fault(folder: str, skill: str) -> str:
    return (
        f"{folder}/{skill}/SKILL.md: the skill was not offered to the agent. "
        "Check that its front matter is valid YAML."
    )
