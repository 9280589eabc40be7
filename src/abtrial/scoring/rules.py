"""Rules: jq programs over a transcript, each giving a value and the steps that decided it."""

import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from pydantic_core import to_json

from abtrial.model.checks import Rule, choices, label_of, value_of
from abtrial.model.experiment import Seed
from abtrial.model.results import Score
from abtrial.model.transcript import Step, Transcript
from abtrial.scoring.unseen import WHY_UNSEEN, Subject, subjects_of
from abtrial.transcript.shell import effects_of
from abtrial.transcript.tools import is_write

_NO_CALL = {"name": "", "write": False, "shell_write": False, "read": ()}


def rule_input(transcript: Transcript, seed: Seed) -> bytes:
    """`{steps, final, seed}` as JSON. jq picks out calls and hooks, to parse each text once."""
    trial = {
        "steps": [_step(step) for step in transcript.steps],
        "final": transcript.final,
        "seed": {**seed.meta, "id": seed.id, "text": seed.text},
    }
    return to_json(trial, inf_nan_mode="null", fallback=str)


def _step(step: Step) -> dict[str, Any]:
    """Every step has a call's fields, so that the prelude's tests hold on any of them."""
    fields = vars(step) | _NO_CALL
    del fields["time"]  # a stored run lacks it, and a rule must score old and new alike
    fields.pop("trial_id", None)  # a step from the lake has one
    if step.kind == "call":
        fields |= {"name": step.tool, "write": is_write(step)}
        if step.tool == "Bash":
            shown, fields["shell_write"], _ = effects_of(str(step.input.get("command", "")))
            fields["read"] = shown if step.ok else ()
        elif step.tool == "Read" and step.ok:
            fields["read"] = [str(step.input.get("file_path", ""))]
    elif step.skill:
        fields["name"] = "Skill"
    return fields


CPU_S = 5.0
MEMORY_MB = 1024


class JqFailed(Exception):
    """The program did not compile, or its process ended."""


class JqProcess:
    """Runs jq for one thread at a time. It ends when its input closes."""

    def __init__(self, cpu_s: float = CPU_S) -> None:
        spec = importlib.util.find_spec("jq")
        assert spec and spec.origin
        worker = Path(__file__).with_name("jq_worker.py")
        arguments = [worker, Path(spec.origin).parent, cpu_s, MEMORY_MB << 20]
        self._cpu_s = cpu_s
        self._child = subprocess.Popen(
            [sys.executable, "-I", "-S", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Some builds of Python need this one to start. The child clears it.
            env={name: os.environ[name] for name in {"LD_LIBRARY_PATH"} & set(os.environ)},
            start_new_session=True,  # or Ctrl-C would look like a rule's failure
        )

    def compile(self, program: str) -> str:
        """Run this program from now on. Returns jq's complaint, if it has one."""
        self.send(json.dumps(program).encode())
        return str(self.receive())

    def send(self, line: bytes) -> None:
        assert self._child.stdin
        with contextlib.suppress(BrokenPipeError):  # `receive` tells why
            self._child.stdin.write(line + b"\n")
            self._child.stdin.flush()

    def receive(self) -> Any:
        assert self._child.stdout
        line = self._child.stdout.readline()
        if line.endswith(b"\n"):
            return json.loads(line)
        code = self._child.wait()
        self.close()
        if code == -signal.SIGPROF:
            raise JqFailed(f"it ran for more than {self._cpu_s:g} s of CPU")
        if code in (-signal.SIGABRT, -signal.SIGSEGV):
            raise JqFailed(f"it needed more than {MEMORY_MB} MB of memory, or crashed jq")
        raise JqFailed(f"jq's process ended with status {code}")

    def close(self) -> None:
        self._child.kill()
        with contextlib.suppress(BrokenPipeError):
            self._child.__exit__(None, None, None)


# All rules are one program, so that a trial is parsed once. jq accepts `import` and `include` only
# at the very start of a program, which is ours.
#
# A helper returns a plain value, and jq has no side channel for the steps behind it. So `_note`
# raises the steps that it has not reported yet, and the rule is run again until none is left.
# A rule that could catch those errors gets its value from one more run, with `_note` silent.
_HEAD = """
.todo as $_todo
| .calls_unseen as $_calls_unseen
| .trial
| [.steps[] | select(.kind == "call" or .skill != "") | . + {result: .text}] as $_acts
| .calls = [$_acts[] | select(.kind == "call")]
| .hooks = [.steps[] | select(.kind == "hook") | . + {event: .tool, output: .text}]
| . as $_trial
| def _rule($_index; $_noted):
    def _note($steps):
      if $_noted == null or $steps == [] or any($_noted[]; . == $steps) then .
      else error({_note: $steps}) end;
"""
# The prelude's questions look through the calls unless an array is piped in. These wrap them, so
# that they fail where calls cannot be seen.
_GUARDS = """
def _seen: if $_calls_unseen and type != "array" then error("calls unseen") end;
def _count(f): count(f); def count(f): _seen | _count(f);
def _ever(f): ever(f); def ever(f): _seen | _ever(f);
def _never(f): never(f); def never(f): _seen | _never(f);
def _position(f): position(f); def position(f): _seen | _position(f);
def _before(f; g): before(f; g); def before(f; g): _seen | _before(f; g);
def _after(f; g): after(f; g); def after(f; g): _seen | _after(f; g);
"""
_TAIL = """;
  def _run($index; $noted):
    (try {$noted, outputs: [limit(2; _rule($index; $noted))]} catch {$noted, raised: .}) as $run
    | (first($run.raised | objects | ._note) // null) as $new
    | if $new and ($noted | length) < 16 then _run($index; $noted + [$new]) else $run end;
  def _brief:
    if type == "array" or type == "object" then [tojson | .[:80]]
    elif type == "string" then .[:2000]
    elif type == "number" and isnan then "nan"
    end;
  $_todo[] as [$index, $catches]
  | try (
      _run($index; []) as $run
      | if $catches or $run.outputs == null then [limit(2; _rule($index; null))]
        else $run.outputs end
      | if length == 0 then {error: "it gave no value"}
        elif length > 1 then {error: "it gave more than one value"}
        else .[0]
        | if type == "object" and has("value") then . else {value: .} end
        | {
            value: (.value | _brief),
            rationale: (.rationale // "" | tostring | _brief),
            steps: (
              [.steps // $run.noted] | flatten
              | map(if type == "object" then .step end | numbers) | unique | .[:100]
            )
          }
        end
    ) catch {error: (tostring | .[:300])}
"""
_CATCHES = re.compile(r"\btry\b|\?|//")


def _opening(definitions: str) -> str:
    prelude = files("abtrial.scoring").joinpath("prelude.jq").read_text(encoding="utf-8")
    return f"{_HEAD}{prelude}{_GUARDS}\n{definitions}\n\n"


def _program(definitions: str, rules: Sequence[Rule]) -> str:
    branches = (f"if $_index == {i} then (\n{r.jq}\n\n) else " for i, r in enumerate(rules))
    return f"{_opening(definitions)}{''.join(branches)}null{' end' * len(rules)}{_TAIL}"


def compile_errors(definitions: str, rules: Sequence[Rule]) -> dict[str, str]:
    """Why each rule does not compile, by name. A fault in the definitions is every rule's."""
    errors: dict[str, str] = {}
    process = None
    for rule in rules:
        # A rule must balance its own brackets, and also fit inside ours.
        for text in (".", f"{rule.jq}\n\n", f"({rule.jq}\n\n)"):
            try:
                process = process or JqProcess()
                error = process.compile(f"{_opening(definitions)}{text}; _rule(0; null)")
            except JqFailed as failure:
                process, error = None, str(failure)
            if error:
                errors[rule.name] = _explain(error, definitions, None if text == "." else rule.jq)
                break
    if process:
        process.close()
    return errors


def _explain(error: str, definitions: str, rule: str | None) -> str:
    """jq's complaint, in the lines that the user wrote."""
    found = re.match(r"jq: error: (.*) at <top-level>, line (\d+)", error)
    if not found:
        return error
    number, text, where = int(found[2]) - _opening(definitions).count("\n"), rule, ""
    if text is None or number < 1:
        number += definitions.count("\n") + 2
        text, where = definitions, "in the definitions, "
    lines = text.rstrip().split("\n")
    if re.search("unexpected (import|include|module)", error):
        return f"{where}rules cannot read files; put shared functions under `definitions`"
    if not 1 <= number <= len(lines):
        return f"{where}it ends too soon: look for an open bracket, quote or `if`, or a missing `;`"
    return f"{where}{found[1]}, on line {number}: {lines[number - 1].strip()}"


class RuleRunner:
    """Scores trials by rules. Threads may share it: each borrows a child process."""

    def __init__(self, definitions: str, rules: Sequence[Rule], cpu_s: float = CPU_S) -> None:
        self._rules = list(rules)
        self._program = _program(definitions, rules)
        self._catches = [bool(_CATCHES.search(definitions + rule.jq)) for rule in rules]
        self._subjects = [subjects_of(rule.jq, definitions) for rule in rules]
        self._cpu_s = cpu_s
        self._idle: SimpleQueue[JqProcess] = SimpleQueue()

    def score(
        self,
        transcript: Transcript,
        seed: Seed,
        wanted: Mapping[str, str],
        unseen: Collection[Subject] = (),
    ) -> list[Score]:
        """Score the rules in `wanted`, which gives their instrument hashes by name.

        A rule that asks about something `unseen` gets no value.
        """
        chosen = [i for i, rule in enumerate(self._rules) if rule.name in wanted]
        outcomes: dict[int, dict[str, Any]] = {}
        for index in chosen:
            if hidden := self._subjects[index].intersection(unseen):
                outcomes[index] = {"unseen": min(hidden)}
        trial = rule_input(transcript, seed) if len(outcomes) < len(chosen) else b""
        blind = json.dumps("calls" in unseen).encode()
        while left := [index for index in chosen if index not in outcomes]:
            try:
                process = self._borrow()
                asked = json.dumps([[index, self._catches[index]] for index in left]).encode()
                process.send(b'{"todo":%b,"calls_unseen":%b,"trial":%b}' % (asked, blind, trial))
                for index in left:
                    outcomes[index] = process.receive()
                self._idle.put(process)
            except JqFailed as failure:
                failed = next(index for index in left if index not in outcomes)
                outcomes[failed] = {"error": str(failure)}
        known = {step.step for step in transcript.steps}
        scores = []
        for index in chosen:
            rule = self._rules[index]
            scores.append(_score(rule, wanted[rule.name], outcomes[index], known))
        return scores

    def _borrow(self) -> JqProcess:
        try:
            return self._idle.get_nowait()
        except Empty:
            process = JqProcess(self._cpu_s)
        if error := process.compile(self._program):
            process.close()
            raise JqFailed(error)
        return process

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()


def _score(rule: Rule, instrument: str, outcome: dict[str, Any], known: set[int]) -> Score:
    said: dict[str, Any]
    given = outcome.get("value")
    if outcome.get("error") == "calls unseen":
        outcome = {"unseen": "calls"}
    if "unseen" in outcome:
        said = {"status": "error", "rationale": WHY_UNSEEN[outcome["unseen"]]}
    elif "error" in outcome:
        said = {"status": "error", "rationale": f"The rule failed: {outcome['error']}."}
    elif given is None:
        said = {"status": "not_applicable", "rationale": "The rule gave null."}
    elif (value := value_of(rule, given)) is None:
        shown = given[0] if isinstance(given, list) else json.dumps(given)[:80]
        why = f"The rule gave {shown}, but a {rule.type} check takes {choices(rule)}."
        said = {"status": "error", "rationale": why}
    else:
        said = {
            "value": value,
            "label": label_of(rule, value),
            "rationale": outcome["rationale"],
            "cited_steps": [int(step) for step in outcome["steps"] if step in known],
        }
    return Score(check_name=rule.name, source="rule", instrument=instrument, **said)
