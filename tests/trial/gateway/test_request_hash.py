"""Two arms that send the model the same thing have the same `first_request`, and no others do."""

import pytest

from helpers.running import run_one

SKILL = "---\nname: notes\ndescription: {}\n---\nWrite notes.\n"
AGENTS = {
    "claude-code": ({"model": "claude-sonnet-5-6"}, ".claude", {"tools": ["Bash", "Skill"]}),
    "codex": ({"model": "gpt-5.5"}, ".agents", {"settings": {"features": {"shell_tool": False}}}),
}


@pytest.mark.parametrize("agent", AGENTS)
def test_with_the_real_agents(agent, tmp_path, model):
    model.moves = []
    setup, folder, other_tools = AGENTS[agent]
    files = {
        f"{overlay}/{folder}/skills/notes/SKILL.md": SKILL.format(description)
        for overlay, description in (("one", "For notes."), ("two", "For memos."))
    }
    variants = {
        "a": {},
        "again": {},
        "prompt": {"system_prompt": "Be brief."},
        "skill": {"overlay": "two"},
        "tool": other_tools,
    }
    setup = setup | {"agent": agent, "overlay": "one"}
    done = run_one(tmp_path, setup, variants=variants, control="a", files=files)
    sent = {row.variant: row.first_request for row in done.rows()}
    assert sent.pop("again") == sent["a"]
    assert len(set(sent.values()) - {None}) == 4


def test_accidents_are_left_out_and_the_endpoint_is_not(connect):
    def sent(text, **setup):
        session = connect(**setup)
        session.paths = {f"/tmp/{text[0]}/workspace": "<workspace>"}
        session.post(system=text[1:], metadata={"user_id": text[0]})
        return session.logged()[0].request

    one = "aIn /tmp/a/workspace on 2026-01-02. [ref 0123456789ab]"
    assert sent(one) == sent("bIn /tmp/b/workspace on 2026-03-04. [ref ba9876543210]")
    assert len({sent(one), sent(one + "!"), sent(one, headers={"x-route": "b"})}) == 3
