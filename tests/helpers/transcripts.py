"""Small transcripts in each agent's format."""

import json
from pathlib import Path

CAPTURES = Path(__file__).parents[1] / "unit" / "transcript" / "captures"


def write(path, *events):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def events_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def use(call_id, name, **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def reply(message_id, *blocks, tokens=1, **more):
    content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
    message = {"id": message_id, "model": "m", "content": content}
    return {"type": "assistant", "message": message | {"usage": {"output_tokens": tokens}}, **more}


def user(content, **more):
    return {"type": "user", "message": {"role": "user", "content": content}, **more}


def answer(call_id, text="fine", failed=False, **more):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": failed}
    return user([block], **more)


def result(tokens=10, **more):
    usage = {"modelUsage": {"m": {"outputTokens": tokens}}}
    return {"type": "result", "subtype": "success", "is_error": False, **usage, **more}


def stream(*tools, session="s", **ending):
    """Claude Code calls these tools, and says that it is done."""
    events = [{"type": "system", "subtype": "init", "session_id": session}]
    for n, tool in enumerate(tools):
        events += [reply(f"m{n}", use(f"c{n}", tool)), answer(f"c{n}")]
    return [*events, reply("last", "Done."), result(**ending)]


def session(*rows):
    return [{"sessionId": "s", **row} for row in rows]


def trajectory(*steps, **more):
    agent = {"name": "agent", "version": "1", "model_name": "m"}
    return {"schema_version": "ATIF-v1.7", "agent": agent, "steps": list(steps), **more}


def acts(*names, results=None, tokens=None, **more):
    """An ATIF step that calls these tools. Each call's id is its name."""
    calls = [{"tool_call_id": name, "function_name": name, "arguments": {}} for name in names]
    return {
        "source": "agent",
        "message": "",
        "tool_calls": calls,
        "observation": {"results": results or []},
        "metrics": {"completion_tokens": tokens},
        **more,
    }


def rollout(*rows, **meta):
    """Codex's record of one turn. A row is an item, unless it is in an envelope already."""
    asked = {"type": "message", "role": "user", "content": "Go."}
    said = {"type": "message", "role": "assistant", "content": "Done."}
    return [
        {"type": "session_meta", "payload": {"id": "t", **meta}},
        *(
            row if "payload" in row else {"type": "response_item", "payload": row}
            for row in (asked, *rows, said)
        ),
    ]


def exec_stream(*items):
    """What `codex exec --json` prints for one turn."""
    return [
        {"type": "thread.started", "thread_id": "t"},
        *({"type": "item.completed", "item": item} for item in items),
        {"type": "turn.completed", "usage": {"output_tokens": 5}},
    ]
