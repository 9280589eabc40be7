"""Feed damaged transcripts to the readers. Each must give a result or a refusal, and soon.

    python benchmarks/fuzz_transcripts.py --minutes 10

Case N is made from the random seed N, so `--first N --cases 1` repeats it.
"""

import argparse
import json
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from itertools import count, islice
from pathlib import Path

from abtrial.agents.transcripts import formats, open_source, read_transcript
from abtrial.errors import InputError
from abtrial.model.run import Turn
from abtrial.transcript.render import render_step
from abtrial.transcript.source import TranscriptSource

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.transcripts import CAPTURES, acts, trajectory

CPU_LIMIT_S = 10
ODD = [None, True, -1, 0, 10**400, 1e308, float("nan"), "", " ", "\ud800", "\0", "/", "../x"]
ODD += [[], [[]], [{}], [None, 1], {}, {"\udfff": "\ud800"}, {"type": []}, "cat a/SKILL.md"]
FLOODS = [" ", "\n", "a", '"', "{", "[", "\\", "<<a\n", "name: ", "tools.", "$a", "<command-name>"]
FLOODS += ["cat a/SKILL.md ", "/SKILL.md: No such file", "status ", '"tokens', "*** Add File: "]
OTHERS = [
    [
        trajectory(
            {"source": "user", "message": "Go", "timestamp": "2026-01-01T00:00:00"},
            acts("apply_patch", results=[{"subagent_trajectory_ref": [{"trajectory_id": "k"}]}]),
            acts("shell", results=[{"source_call_id": "shell", "content": "Exit code: 1"}]),
            subagent_trajectories=[trajectory(acts("shell", tokens=3), trajectory_id="k")],
            final_metrics={"total_cost_usd": 1, "total_prompt_tokens": 2},
            continued_trajectory_ref="next.json",
        )
    ],
    [
        {"type": "chat.started", "session_id": "s", "tools": ["order"]},
        {"type": "chat.reply", "id": "r", "model": "m", "text": "", "cut": False},
        {"type": "chat.call", "id": "c", "name": "order", "input": {"id": "7"}},
        {"type": "chat.result", "text": "sent", "ok": True},
        {"type": "chat.ended", "ending": "max_turns", "reason": "why"},
    ],
    [
        {"id": "0", "msg": {"type": "task_started"}},
        {"id": "0", "msg": {"type": "exec_command_begin", "call_id": "c", "command": ["ls"]}},
        {"id": "0", "msg": {"type": "exec_command_end", "call_id": "c", "exit_code": 0}},
        {"id": "0", "msg": {"type": "token_count", "input_tokens": 2, "output_tokens": 1}},
        {"id": "0", "msg": {"type": "agent_message", "message": "Done."}},
    ],
]


def slots(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def damaged(text, other, rng):
    lines = text.splitlines()
    donors = list(slots(json.loads(rng.choice(other.splitlines()))))
    for n in rng.sample(range(len(lines)), min(len(lines), rng.choice([1, 2, 5, 20]))):
        event = json.loads(lines[n])
        holder, key = rng.choice(list(slots(event)))
        how = rng.random()
        if how < 0.55:
            holder[key] = rng.choice(ODD)
        elif how < 0.8:
            donor, its_key = rng.choice(donors)
            holder[key] = donor[its_key]
        elif how < 0.82:
            holder[key] = rng.choice(FLOODS) * 100_000
        else:
            del holder[key]
        lines[n] = json.dumps(event)
    start, end = sorted(rng.choices(range(len(lines) + 1), k=2))
    how = rng.random()
    if how < 0.1:
        rng.shuffle(lines)
    elif how < 0.2:
        del lines[start:end]
    elif how < 0.3:
        lines[start:start] = other.splitlines()
    elif how < 0.33 and len(text) < 100_000:
        lines += [line for line in lines[start : start + 3] if len(line) < 2000] * 2000
    elif how < 0.36:
        lines.insert(start, rng.choice(FLOODS) * 200_000)
    data = bytearray("\n".join(lines).encode())
    if rng.random() < 0.3:
        at = rng.randint(0, len(data))
        data[at : at + rng.choice([0, 1, 50, len(data)])] = rng.randbytes(rng.randint(0, 9))
    return bytes(data)


def check(transcript):
    transcript.model_dump_json()
    json.dumps(transcript.model_dump(), allow_nan=False, ensure_ascii=False).encode()
    for step in transcript.steps:
        render_step(step).encode()


def one_case(rng, samples):
    """Damage one file, and read it or a file that leads to it. A live agent's is read unchecked."""
    path = rng.choice(list(samples))
    path.write_bytes(damaged(samples[path], rng.choice(list(samples.values())), rng))
    try:
        read = rng.choice([path, rng.choice([p for p in samples if p.parent == path.parent])])
        text = open_source(read).pieces[0][1]
        live = TranscriptSource([(Turn(prompt="/x $tidy"), text)], read)
        check(rng.choice(list(formats().values())).read(live))
        try:
            transcript = read_transcript(read)
        except InputError:
            return "refused"
        check(transcript)
        return "read, steps missing" if transcript.steps_missing else "read"
    finally:
        path.write_text(samples[path])


def overdue(*_):
    raise TimeoutError(f"over {CPU_LIMIT_S} s of CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int)
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, overdue)
    outcomes, slowest, due = Counter(), (0.0, 0), time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(CAPTURES, Path(scratch, "captures"))
        for n in range(3 * len(OTHERS)):
            events = OTHERS[n % len(OTHERS)]
            (folder / f"other-{n}.jsonl").write_text("\n".join(map(json.dumps, events)))
        samples = {path: path.read_text() for path in sorted(folder.rglob("*.jsonl"))}
        for case in islice(count(options.first), options.cases):
            if time.monotonic() > due:
                break
            began = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, CPU_LIMIT_S)
            try:
                outcomes[one_case(random.Random(case), samples)] += 1
            except Exception:
                outcomes["FAILED"] += 1
                print(f"Case {case}: {traceback.format_exc(limit=-3)}", flush=True)
            signal.setitimer(signal.ITIMER_PROF, 0)
            slowest = max(slowest, (time.process_time() - began, case))
    print(f"{outcomes.total():,} cases: {dict(outcomes)}")
    print(f"The slowest was case {slowest[1]}, with {slowest[0]:.1f} s of CPU.")
    return int("FAILED" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
