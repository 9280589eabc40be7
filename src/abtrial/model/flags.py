"""Caveats on a trial. One is stored as `code` or `code: detail`, and shown as a sentence."""

from typing import Annotated

from pydantic import AfterValidator

SENTENCES = {
    "steps_not_recorded": "The agent's steps were not recorded, so nothing is scored from them.",
    "too_many_steps": "Only the first {} steps were kept, so none is scored.",
    "too_many_values": "The output has over {} lines and brackets: not read.",
    "too_much_output": "Only the first {} of output were read.",
    "no_steps": "No score can rest on this trial's steps, which were not recorded.",
    "last_line_cut": "The last line was cut, and is left out.",
    "stray_lines": "Some lines are not JSON events; they are kept as unknown steps.",
    "subagent_missing": "The steps of a subagent are not in this record.",
    "part_missing": "The steps of a subagent or a continuation are not in this record.",
    "subagent_tokens_missing": "This version's token counts leave out subagents.",
    "unread_events": "Some events were not understood, and may hold tool calls: {}",
    "unread_tokens": "Tokens and cost are unknown: a part that may count them was not understood.",
    "damaged_lines": "Some lines are damaged, and may have held tool calls.",
    "output_lost": "The agent's output, or the end of it, is lost.",
    "look_alike": "This output of {} only imitates Claude Code's, and is not read.",
    "script_calls": "The model called tools from a script, and this record leaves those calls out.",
    "fork_replayed": "This fork repeats its parent's steps and tokens, and does not mark its own.",
    "rewound": "The session was rewound. The abandoned steps are left out; their tokens count.",
    "subagent_only": "This is a subagent's record, without the session that started it.",
    "skill_broken": "The agent could not load a skill: {}",
    "mention_unseen": "A prompt may have loaded a skill by `$name`. Only Codex's rollout tells.",
    "reply_cut": "A reply was cut short at its limit of tokens.",
    "model_refused": "The model refused a request.",
    "content_filtered": "The provider's content filter blocked a request or its reply.",
    "request_rejected": "A request was rejected for what it held: {}",
    "request_lost": "The API failed a request, and the agent went on.",
    "api_error_unseen": "The agent reported an API error that the gateway did not see.",
    "model_changed": "The agent fell back to another model.",
    "tool_not_offered": "A rule names a tool that was not offered: {}",
    "touched_tests": "The agent changed tests or their configuration: {}",
    "no_tools_offered": "The agent offered its model no tools, so nothing that it did is a call.",
    "no_requests": "No request of the agent's was answered through the gateway.",
    "reused": "This trial was kept from an earlier run: {}",
    "not_interrupted": "The user never got to cut in: the replies were over too soon.",
    "shortened_for_judge": "The transcript was shortened for the judge.",
    "hook_failed": "A hook printed an error, so it may not have done its job: {}",
}
"""The first release stored the sentences, and its flags are recognised by them."""


def flag(code: str, detail: str = "") -> str:
    assert code in SENTENCES, code
    return f"{code}: {detail}" if detail else code


def coded(stored: str) -> str:
    """A stored flag in today's form."""
    if stored.partition(": ")[0] in SENTENCES:
        return stored
    for code, template in SENTENCES.items():
        before, _, after = template.partition("{}")
        if stored.startswith(before) and stored.endswith(after):
            return flag(code, stored.removeprefix(before).removesuffix(after))
    return stored


def code_of(stored: str) -> str:
    return coded(stored).partition(": ")[0]


def sentence(stored: str) -> str:
    code, _, detail = coded(stored).partition(": ")
    return SENTENCES[code].replace("{}", detail) if code in SENTENCES else stored


Flags = Annotated[tuple[str, ...], AfterValidator(lambda flags: tuple(map(coded, flags)))]
