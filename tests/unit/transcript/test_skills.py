"""A skill is loaded when its text reaches the model, whatever the agent."""

import pytest

from helpers.transcripts import answer, exec_stream, reply, rollout, session, use

TIDY, LINT = (f"---\nname: {name}\n---\nText.\n" for name in ("tidy", "lint"))
ABSENT = "cat: s/tidy/SKILL.md: No such file or directory\n"


@pytest.mark.parametrize(
    ("command", "output", "exit_code", "loaded"),
    [
        ("cat s/tidy/SKILL.md", TIDY, 0, ("tidy",)),
        ("sed -n '5,90p' s/tidy/SKILL.md", "Text.", 0, ("tidy",)),
        ("cat s/tidy/SKILL.md s/lint/SKILL.md", TIDY + LINT, 0, ("tidy", "lint")),
        ("cat s/*/SKILL.md", TIDY + LINT, 0, ("tidy", "lint")),
        ("cd s/tidy && cat SKILL.md", TIDY, 0, ("tidy",)),
        ("cat s/tidy/SKILL.md && false", TIDY, 1, ("tidy",)),
        ("cat s/tidy/SKILL.md", ABSENT, 1, ()),
        ("cat s/tidy/SKILL.md; cat s/lint/SKILL.md", ABSENT + LINT, 0, ("lint",)),
        ("ls s/tidy/SKILL.md", "s/tidy/SKILL.md", 0, ()),
        ("cat s/tidy/SKILL.md > copy", "", 0, ()),
    ],
)
def test_printing_its_file(read, command, output, exit_code, loaded):
    ran = {"command": command, "aggregated_output": output, "exit_code": exit_code}
    codex = exec_stream({"type": "command_execution", **ran})
    claude = session(reply("a", use("c", "Bash", command=command)), answer("c", output, exit_code))
    for events in (codex, claude):
        transcript = read(*events)
        assert (transcript.skills, len(transcript.calls)) == (loaded, 1)


@pytest.mark.parametrize(
    "call", [use("c", "Skill", skill="kit:tidy"), use("c", "Read", file_path="/s/tidy/SKILL.md")]
)
def test_a_failed_load_names_the_skill_and_loads_nothing(read, call):
    assert read(*session(reply("a", call), answer("c"))).skills == ("tidy",)
    failed = read(*session(reply("a", call), answer("c", "No.", failed=True)))
    assert (failed.skills, failed.calls[0].skill) == ((), "tidy")


def test_each_mention_that_codex_expands(read):
    bodies = [
        {"type": "message", "role": "user", "content": f"<skill>\n<name>{name}</name>\n</skill>"}
        for name in ("tidy", "kit:lint")
    ]
    transcript = read(*rollout(*bodies))
    assert (transcript.skills, transcript.steps[0].skill) == (("tidy", "lint"), "tidy")
