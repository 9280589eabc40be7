"""Harbor task folders, and the one-file layout that SkillsBench uses."""

import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from abtrial.errors import InputError
from abtrial.files.keys import Keys
from abtrial.files.text import read_text, split_front_matter
from abtrial.files.yamlfile import YamlFile, describe
from abtrial.loading.formats.task import Task, tags_from
from abtrial.model.experiment import FROM_IMAGE
from abtrial.model.record import Texts

MAX_MB = 5
REWARD = "reward"
_LOGS = "/logs/verifier"
_CANARY = re.compile(r"\A(\s*(<!--[^\n]*canary[^\n]*-->|#[^\n]*canary[^\n]*)\n)+", re.IGNORECASE)
_SECTION = re.compile(r"^## +(prompt|role:.*|scene:.*|user-persona) *$", re.MULTILINE | re.I)
_OBJECT = re.compile(r"""\{\s*\\?["']\w+\\?["']\s*:(?:[^{}]|\$\{[^{}]*\})*\}""")
_KEY = re.compile(r"""\\?["'](\w+)\\?["']\s*:""")
_ENTRYPOINT = re.compile(r"^[ \t]*ENTRYPOINT[\[ \t]+([^\]\s]*)", re.MULTILINE | re.IGNORECASE)
_ZERO_OR_ONE = re.compile(rf"""\becho +["']?[01](\.0)?["']? *> *["']?{_LOGS}/reward\.txt""")


class _Table(BaseModel):
    """A key that is not listed is kept, so that it can be named."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False)


class _Networked(_Table):
    network_mode: str | None = None
    allowed_hosts: Texts = ()
    allow_internet: bool | None = None


class _Environment(_Networked):
    docker_image: str | None = None
    workdir: str | None = None
    skills_dir: str | None = None
    os: str = "linux"
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    build_timeout_sec: float | None = None
    gpus: int | None = None
    gpu_types: Any = None
    tpu: Any = None
    mcp_servers: Any = None
    healthcheck: Any = None
    env: dict[str, Any] = {}


class _Agent(_Networked):
    timeout_sec: float | None = None
    user: str | None = None


class _Verifier(_Networked):
    timeout_sec: float = 600
    user: str | None = None
    env: dict[str, str] = {}
    type: str = "test-script"
    service: str = "main"
    environment_mode: str = "shared"
    sandbox_mode: str = "shared"
    environment: Any = None
    sandbox: Any = None
    judge: Any = None
    """Read only when `type` asks for a judge."""


class _Solution(_Table):
    env: dict[str, str] = {}


class _Config(_Table):
    environment: _Environment = _Environment()
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    solution: _Solution = _Solution()
    metadata: dict[str, Any] = {}
    steps: Any = None
    agents: Any = None
    scenes: Any = None
    user: Any = None
    version: Any = None
    schema_version: Any = None
    task: Any = None
    source: Any = None


def definition(folder: Path) -> Path | None:
    """The file that makes a folder a task."""
    toml, markdown = folder / "task.toml", folder / "task.md"
    if toml.is_file() and ((folder / "instruction.md").is_file() or not markdown.is_file()):
        return toml
    parts = any((folder / part / "test.sh").is_file() for part in ("verifier", "tests"))
    return markdown if parts and markdown.is_file() and (folder / "environment").is_dir() else None


def read(task: Task) -> None:
    """Fill in a task whose `file` is its definition."""
    folder = task.file.parent
    config = _config(task)
    tests = next((name for name in ("verifier", "tests") if (folder / name).is_dir()), "tests")
    task.tags = tags_from(config.metadata)
    own = ("task.toml", "task.md", "instruction.md", "tests", "verifier", "solution", "oracle")
    task.hidden = [folder / name for name in own if (folder / name).exists()]
    task.refused += _unsupported(config, folder, tests)
    task.unread = _unread(config)
    if not task.refused:
        _environment(task, config)
        _verify(task, config, tests)


def _unread(config: _Config) -> list[str]:
    """Return the keys that no table here lists."""
    keys = Keys(config.model_extra or {})
    for name, table in config:
        if isinstance(table, _Table):
            keys.part(name, table.model_extra or {})
    return keys.unread()


def _config(task: Task) -> _Config:
    """It also sets the prompt."""
    text = read_text(task.file, MAX_MB)
    if task.file.suffix == ".toml":
        try:
            data = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{task.file} is not valid TOML: {error}. Correct it.") from None
        if not data.get("steps"):
            task.text = _CANARY.sub("", read_text(task.file.with_name("instruction.md"), MAX_MB))
    else:
        block, line, body = split_front_matter(task.file, text)
        data = YamlFile(task.file, block or "", line).data or {}
        before, *parts = _SECTION.split(body)
        sections = dict(zip(map(str.lower, parts[::2]), parts[1::2], strict=True))
        task.text = _CANARY.sub("", sections.pop("prompt", before))
        task.refused += [f"it has a section `{name}`" for name in list(sections)[:1]]
    if isinstance(data, dict):
        names = {"sandbox": "environment", "oracle": "solution"}
        data = {names.get(key, key): value for key, value in data.items() if value is not None}
    try:
        return _Config.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{task.file}: {describe(error.errors()[0], _Config)}") from None


def _unsupported(config: _Config, folder: Path, tests: str) -> Iterator[str]:
    place, verifier = config.environment, config.verifier
    apart = "separate" in (verifier.environment_mode, verifier.sandbox_mode)
    variables = [*verifier.env.values(), *config.solution.env.values()]
    unset = [name for value in variables for name in re.findall(r"\$\{(\w+)\}", value)]
    needs = {
        "several steps": config.steps,
        "several agents or scenes": config.agents or config.scenes,
        "a simulated user": config.user,
        "a GPU": place.gpus,
        "a TPU": place.tpu,
        f"the system {place.os}": place.os.lower() != "linux",
        "MCP servers of its own": place.mcp_servers,
        "a service with a health check": place.healthcheck,
        f"variables for the agent ({', '.join(place.env)})": place.env,
        f"variables of yours for its scripts ({', '.join(unset)})": unset,
        "a separate container for its verifier": apart or verifier.environment or verifier.sandbox,
        f"a verifier in the service {verifier.service}": verifier.service != "main",
        f"a verifier of the type {verifier.type}": verifier.type != "test-script",
        f"a verifier that runs as {verifier.user}": verifier.user
        not in (None, "root", "0", config.agent.user),
    }
    yield from (f"it needs {what}" for what, needed in needs.items() if needed)
    for compose in sorted((folder / "environment").glob("*compose.y*ml")):
        yield f"it needs sidecars or container options ({compose.name})"
    if (described := folder / tests / "verifier.md").is_file():
        yield from _other_strategy(described)
    if not (config.steps or (folder / tests / "test.sh").is_file()):
        yield f"it has no {tests}/test.sh"
    if not (dockerfile := folder / "environment/Dockerfile").is_file():
        if not place.docker_image:
            yield "it has neither environment/Dockerfile nor a `docker_image`"
    elif any(_ENTRYPOINT.findall(read_text(dockerfile, MAX_MB))[-1:]):
        yield "it needs its Dockerfile's ENTRYPOINT to run"


def _other_strategy(file: Path) -> Iterator[str]:
    block, line, _ = split_front_matter(file, read_text(file, MAX_MB))
    try:
        verifier = YamlFile(file, block or "", line).data["verifier"]
        strategies = verifier["strategies"]
        chosen = strategies[verifier.get("default_strategy") or next(iter(strategies))]
        kind, command = chosen["type"], chosen.get("command", "test.sh")
    except (KeyError, TypeError, AttributeError, StopIteration):
        return  # it names no strategy, so test.sh is the verifier
    if kind != "script" or not str(command).endswith("test.sh"):
        yield f"it needs a verifier other than test.sh ({kind}, in {file.name})"


def _environment(task: Task, config: _Config) -> None:
    place = config.environment
    base = {"image": place.docker_image} if place.docker_image else {"dockerfile": "environment"}
    task.environment = base | {
        "user": config.agent.user or FROM_IMAGE,
        "workdir": place.workdir or FROM_IMAGE,
        "timeout_s": config.agent.timeout_sec,
    }
    if uploaded := _uploaded(task.file):
        task.environment["workspace"] = uploaded
    network = _network(config.agent) or _network(place) or "open"
    if network == "none":
        task.environment["network"] = network
    else:
        task.asks["network"] = network
    if _network(config.verifier) not in (None, network):
        task.caveats.append("the verifier gets the agent's network, not one of its own")
    sizes = {"cpus": place.cpus, "memory_mb": place.memory_mb, "disk_mb": place.storage_mb}
    task.asks |= {key: size for key, size in sizes.items() if size}
    if place.skills_dir and task.file.suffix == ".toml":
        source = shlex.quote(f"{place.skills_dir}/.")
        task.environment["setup"] = [
            f"mkdir -p {home} && cp -R {source} {home}"
            for home in (".claude/skills", ".agents/skills")
        ]
    elif (task.file.parent / "environment/skills").is_dir():
        task.caveats.append(
            "environment/skills is offered to no variant, unless you name it under `plugins`"
        )


def _uploaded(file: Path) -> dict[str, Any] | None:
    """Return `environment/` as a workspace if it has no Dockerfile, since Harbor uploads it."""
    folder = file.with_name("environment")
    if not folder.is_dir() or (folder / "Dockerfile").is_file():
        return None
    has_skills = file.suffix == ".md" and (folder / "skills").is_dir()  # SkillsBench hides them
    return {"path": folder.name, "without": ["skills"] if has_skills else []}


def _network(table: _Networked) -> str | tuple[str, ...] | None:
    if table.network_mode == "allowlist":
        return table.allowed_hosts or "none"
    if table.network_mode == "no-network" or table.allow_internet is False:
        return "none"
    return "open" if table.network_mode or table.allow_internet else None


def _verify(task: Task, config: _Config, tests: str) -> None:
    folder, verifier = task.file.parent, config.verifier
    scripts = [
        path.read_text(errors="replace")
        for path in sorted((folder / tests).rglob("*"))
        if path.suffix in (".sh", ".py") and path.is_file() and path.stat().st_size < MAX_MB << 20
    ]
    names = config.metadata.get("rewards") or _reward_names(scripts)
    as_root = verifier.user in (None, "root", "0")
    task.verify = {
        "name": REWARD,
        "run": f"mkdir -p {_LOGS}; HOME=$AGENT_HOME {_with(verifier.env)}bash /{tests}/test.sh",
        "files": {f"/{tests}": tests},
        "score_file": [f"{_LOGS}/reward.json", f"{_LOGS}/reward.txt"],
        "scores": [] if names == [REWARD] else names,
        "type": "binary" if _is_pass_or_fail(scripts) else "score",
        "timeout_s": verifier.timeout_sec,
        "user": "root" if as_root else None,
    }
    for name in ("solution", "oracle"):
        if (folder / name / "solve.sh").is_file():
            task.verify["solution"] = f"{_with(config.solution.env)}bash /{name}/solve.sh"
            task.verify["solution_files"] = {f"/{name}": name}


def _with(variables: dict[str, str]) -> str:
    """`${NAME:-default}` takes its default."""
    values = {k: re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", v) for k, v in variables.items()}
    return shlex.join(["env", *(f"{k}={v}" for k, v in values.items())]) + " " if values else ""


def _reward_names(scripts: Sequence[str]) -> list[str]:
    """No task declares them, so they are the keys of the object that is written to reward.json."""
    names: list[str] = []
    for script in scripts:
        for mention in list(re.finditer(r"reward\.json", script))[:20]:
            start = script.rfind("\n", 0, mention.start()) + 1
            written = _OBJECT.search(script[start : mention.end() + 1000])
            if written and script.count("\n", start, start + written.start()) <= 1:
                names += _KEY.findall(written[0])
    return list(dict.fromkeys(names)) or [REWARD]


def _is_pass_or_fail(scripts: Sequence[str]) -> bool:
    """Whether every mention of a reward file writes a literal 0 or 1 to it."""
    code = re.sub(r"(?m)^\s*#.*", "", "\n".join(scripts))
    rest, writes = _ZERO_OR_ONE.subn("", code)
    return writes > 0 and not re.search(r"reward\.(txt|json)", rest)
