"""A small agent that speaks the Agent Client Protocol, with one shell tool.

`QUIRK` makes it misbehave: `untrusting`, `secretive`, `dying`, `tired`, `unconfigured` or
`locked`. `HELLO` is JSON to add to its answer to `initialize`.
"""

ACP_AGENT = """
import glob, json, os, subprocess, sys, urllib.request
quirk, history, system = os.environ.get("QUIRK"), [], "Work."
for path in [] if quirk == "untrusting" else glob.glob("AGENTS.md") + glob.glob(".agents/skills/*/*"):
    system += open(path).read()

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

def ask():
    schema = {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]}
    body = {"model": os.environ["ANTHROPIC_MODEL"], "system": system, "messages": history}
    body["tools"] = [{"name": "terminal", "input_schema": schema}]
    url, key = os.environ["ANTHROPIC_BASE_URL"], {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
    request = urllib.request.Request(url + "/v1/messages", json.dumps(body).encode(), key)
    history.append({"role": "assistant", "content": json.load(urllib.request.urlopen(request))["content"]})
    return [block for block in history[-1]["content"] if block["type"] == "tool_use"]

def run(call):
    if quirk != "secretive":
        send(method="session/update", params={"update": {"sessionUpdate": "tool_call", "toolCallId": call["id"]}})
    options = [{"kind": "reject_once", "optionId": "no"}, {"kind": "allow_once", "optionId": "yes"}]
    send(id=1, method="session/request_permission", params={"options": options})
    assert json.loads(input())["result"]["outcome"]["optionId"] == "yes"
    if quirk == "dying":
        sys.exit("Out of luck.")
    done = subprocess.run(call["input"]["cmd"], shell=True, stdin=-3, stdout=-1, stderr=-2, text=True)
    return {"type": "tool_result", "tool_use_id": call["id"], "content": f"{done.stdout}exit code {done.returncode}"}

print("Starting up.", flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    if asked["method"] == "initialize":
        send(id=asked["id"], result={"protocolVersion": 1, **json.loads(os.environ.get("HELLO", "{}"))})
        continue
    if asked["method"] == "authenticate":
        print("authenticate", asked["params"]["methodId"], flush=True)
        if asked["params"]["methodId"] != "works":
            send(id=asked["id"], error={"code": -32603, "message": "Not that way"})
            continue
        quirk = ""
    if (asked["method"], quirk) in [("session/new", "unconfigured"), ("session/prompt", "locked")]:
        send(id=asked["id"], error={"code": -32000, "message": "Authentication required"})
        continue
    if asked["method"] == "session/prompt":
        history.append({"role": "user", "content": asked["params"]["prompt"]})
        while calls := ask():
            history.append({"role": "user", "content": [run(call) for call in calls]})
    stop = "max_turn_requests" if quirk == "tired" else "end_turn"
    send(id=asked["id"], result={"sessionId": "s", "stopReason": stop})
"""  # noqa: E501
