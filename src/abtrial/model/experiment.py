"""An experiment with every file read and every default applied."""

import posixpath
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from abtrial.model.checks import Analysis, Dimension, Rule, Verify
from abtrial.model.conversation import Augment, Driver, Http, Tool, Tools
from abtrial.model.endpoint import Command, Endpoint, ModelId, Variable
from abtrial.model.expect import Expect
from abtrial.model.fingerprint import fingerprint, hashed
from abtrial.model.record import Json, Record, Texts, typed
from abtrial.model.schedule import Schedule
from abtrial.model.script import Script
from abtrial.model.tree import Tree

TranscriptFormat = Literal["text", "claude-code", "codex", "atif", "gateway"]

DEFAULT_AGENT, DEFAULT_SANDBOX = "claude-code", "docker"
FROM_IMAGE = "image"
"""As a `user` or `workdir`: the one that the image declares."""

_HOST = re.compile(r"(\*\.)?[\w.-]+(:\d{1,5})?")


def _network(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in ("none", "open"):
        return value.lower()
    if isinstance(value, list | tuple) and all(_HOST.fullmatch(str(host)) for host in value):
        return [str(host).lower() for host in value] or "none"
    raise ValueError(
        "`network` should be none, open, or a list of host names with no scheme or path, "
        "such as `[example.org, localhost:8080]`."
    )


def _process_settings(settings: Any) -> Any:
    """Arguments and variables are text, whatever they look like."""
    if not isinstance(settings, dict):
        return settings
    text: dict[str, Any] = {}
    for key, value in settings.items():
        if key == "args" and isinstance(value, list):
            text[key] = [str(item) for item in value]
        elif key in ("env", "headers") and isinstance(value, dict):
            text[key] = {name: str(item) for name, item in value.items()}
    return typed(settings | text)


Settings = Annotated[dict[str, Json], BeforeValidator(_process_settings)]
Network = Annotated[Literal["none", "open"] | tuple[str, ...], BeforeValidator(_network)]


class Plugin(Tree):
    """A Claude Code plugin, with what its files promise to offer the agent."""

    name: str
    skills: tuple[str, ...] = ()
    """As Claude Code lists them at start-up, without the plugin's prefix."""
    skill_folders: tuple[str, ...] = ()
    """Each folder that holds a `SKILL.md`, relative to the plugin."""


class DeclaredHook(Record):
    """A hook found in a variant's plugins, settings, workspace or overlay."""

    event: str
    matcher: str = ""
    file: str
    """Where the user wrote it."""
    logged: bool = True
    """Whether each firing shows in the hook log. A prompt's does not, nor need a filtered one."""


class Setup(Endpoint):
    """The settings of a variant that name no file."""

    agent: str = DEFAULT_AGENT
    """What runs the trial."""
    agent_version: str | None = None
    """Version of the makers' wheel: `claude-agent-sdk` or `openai-codex-cli-bin`."""
    image: str | None = None
    """An image that the engine has. Claude Code needs one with glibc."""
    setup: Texts = ()
    """Shell commands run once in the workspace, with network, and cached in the image."""
    system_prompt: str | None = None
    """Text added to the agent's system prompt."""
    settings: Settings = {}
    """Claude Code settings, Codex configuration, or more fields for a chat model's requests."""
    mcp: dict[str, Settings] = {}
    """MCP servers by name, each with `command`, `args` and `env`."""
    tools: Tools = None
    """For Claude Code, a list: the only built-in tools to offer. For chat, definitions by name."""
    max_turns: int | None = Field(None, ge=1)
    """Model replies allowed per user turn."""
    env: dict[Variable, str] = {}
    """Variables set for the agent."""
    secrets: tuple[Variable, ...] = ()
    """Names of your variables to pass to the agent. Their values are redacted from what is kept."""
    network: Network = "none"
    """`none`, `open`, or the hosts that the agent may reach through the gateway."""
    command: Command = ()
    """For `agent: command` or `acp`: a program and arguments, or a shell line."""
    transcript: TranscriptFormat = "text"
    """For `agent: command`: the format of its stdout, or `gateway` to read its model requests."""
    http: Http | None = None
    """For `agent: chat`: `base_url` is your own bot, and this says how to speak to it."""
    driver: Driver | None = None
    """A simulated user, for several turns."""
    augment: Augment | None = None
    """Seeded changes to what the user says, and to what they hear."""
    stream: bool = False
    """For `agent: chat`: replies are streamed, which gives the check `first_token_s`."""
    concurrency: int | None = Field(None, ge=1, le=256)
    """Its load: how many of its trials run at once. The variants then take turns."""
    random_token: bool = True
    """End the first turn with a unique token, so that no cache can answer two trials alike."""

    @property
    def defined_tools(self) -> dict[str, Tool]:
        return self.tools if isinstance(self.tools, dict) else {}


class Variant(Setup):
    """A complete set-up under test."""

    name: str
    workspace: Tree | None = None
    overlay: Tree | None = None
    dockerfile: Tree | None = None
    """The build context, in which the chosen file is named `Dockerfile`."""
    plugins: tuple[Plugin, ...] = ()
    skills: tuple[str, ...] = ()
    """Skills in the workspace and overlay."""
    hooks: tuple[DeclaredHook, ...] = ()
    plugin_servers: dict[str, str] = {}
    """The file that declares each MCP server of its plugins, by `PLUGIN:SERVER`."""
    instructions: dict[str, str] = {}
    """For an agent that does not say what it loaded: a line of each file that it should send."""
    augment_files: dict[str, str] = {}
    """The hash of each script that the `augment` command names, by path."""
    conversational: bool = False
    """Whether its agent is one that people talk to."""

    @property
    def offered_skills(self) -> list[str]:
        """The skills that its files offer, with any that users cannot invoke."""
        names = list(self.skills)
        for plugin in self.plugins:
            names += [*plugin.skills, *map(posixpath.basename, plugin.skill_folders)]
        return [name for name in names if name != "."]

    @property
    def skill_names(self) -> set[str]:
        """The same names in lower case, for comparing."""
        return {name.casefold() for name in self.offered_skills}

    @property
    def trees(self) -> Iterator[Tree]:
        yield from filter(None, (self.workspace, self.overlay, self.dockerfile))
        yield from self.plugins

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {"conversational": data.get("agent") == "chat"} | data
        return data


def variant_content(variant: Variant) -> dict[str, Any]:
    """Its settings, with what its files hold and not where they were found."""
    where = {"origin": True, "ref": True, "commit": True}
    trees = dict.fromkeys(("workspace", "overlay", "dockerfile"), where)
    unhashed: Any = {"plugins": {"__all__": where}, **trees}
    unhashed |= dict.fromkeys(("name", "hooks", "plugin_servers", "conversational"), True)
    return dict(hashed(variant, mode="json", exclude=unhashed))


def variant_hash(variant: Variant) -> str:
    return fingerprint(variant_content(variant))


def _workdir(path: str) -> str:
    if path == FROM_IMAGE:
        return path
    if not (path.startswith("/") and path.isprintable() and posixpath.normpath(path).strip("/")):
        raise ValueError(f"`workdir` should be a folder such as /app, or `{FROM_IMAGE}`.")
    return "/" + posixpath.normpath(path).strip("/")


def _user(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError(f"`user` should be a name such as root, a number, or `{FROM_IMAGE}`.")
    return name


class EnvironmentSettings(Record):
    """The settings of an environment that name no file."""

    image: str | None = None
    """An image that the engine has."""
    setup: Texts = ()
    """Shell commands run once in the workspace, as root and with network, before the variant's."""
    user: Annotated[str, AfterValidator(_user)] | None = None
    """Whom the agent runs as: `root`, a name, a number, or `image` for the image's own user."""
    workdir: Annotated[str, AfterValidator(_workdir)] | None = None
    """Where the workspace is, in place of `/workspace`; or `image` for the image's own."""
    network: Network | None = None
    """`none`, `open`, or the hosts that the agent may reach through the gateway."""
    timeout_s: FiniteFloat | None = Field(None, gt=0)
    """Time for the agent in one trial, in place of `limits.timeout_s`."""


class Environment(EnvironmentSettings):
    """Where a seed's trials take place, under every variant. What is unset is the variant's."""

    workspace: Tree | None = None
    dockerfile: Tree | None = None
    """The build context, in which the chosen file is named `Dockerfile`."""


class Seed(Record):
    """A task prompt."""

    id: str
    text: str
    meta: dict[str, Any] = {}
    """Front matter that is not ours. Rules read it as `.seed`, with `id` and `text` added."""
    verify: tuple[Verify, ...] = ()
    environment: Environment | None = None

    @property
    def trees(self) -> Iterator[Tree]:
        if self.environment:
            yield from filter(None, (self.environment.workspace, self.environment.dockerfile))
        for check in self.verify:
            yield from (*check.trees.values(), *check.solution_files.values())

    @property
    def verifies_as_root(self) -> bool:
        """Whether `verify` asks for root, or for a path that only root may be able to write."""
        return any(
            check.user or path.startswith("/")
            for check in self.verify
            for path in ("", *check.files, *check.trees, *check.solution_files, *check.score_file)
        )

    @property
    def tags(self) -> dict[str, str]:
        """The front matter's single values, as text."""
        return {
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in self.meta.items()
            if isinstance(value, str | int | float)
        }

    def fill(self, text: str) -> str:
        """Put in the seed's value for each `${seed.KEY}`. Raises `KeyError` for one it lacks."""
        values = self.tags | {"id": self.id, "text": self.text}
        return re.sub(r"\$\{seed\.([^}]*)\}", lambda found: values[found[1]], text)


UNJUDGED = (
    "No judge is configured, so the rubric waits for a person: `abtrial review`. For a model "
    "judge, add `judge: {model: ID}` to the experiment; `abtrial rescore` applies it to a past run."
)


class Judge(Endpoint):
    """The model that scores the rubric."""

    model: ModelId
    """A full model id."""
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    """How hard the model thinks."""
    votes: int = Field(1, ge=1, le=9)
    """Independent judgements per trial."""
    max_tokens: int = Field(16_000, ge=1, le=128_000)
    """Room for one answer, thinking included. One that is cut short gets more, once."""
    max_chars: int = Field(400_000, ge=2_000)
    """Longer transcripts are shortened, and flagged."""


class Rates(Record):
    """US dollars per million tokens."""

    input: FiniteFloat = Field(ge=0)
    """For uncached input."""
    output: FiniteFloat = Field(ge=0)
    """For output, thinking included."""
    cache_read: float | None = Field(None, ge=0)
    """Defaults to a tenth of `input`."""
    cache_write: float | None = Field(None, ge=0)
    """Defaults to 1.25 times `input`."""


class LongPromptPrice(Rates):
    """US dollars per million tokens, for all the tokens of a request with a long prompt."""

    above: int = Field(ge=0)
    """The most tokens, cached ones included, that a prompt has at the ordinary price."""


class Price(Rates):
    """US dollars per million tokens."""

    long_prompt: LongPromptPrice | None = None
    """The price of requests with a long prompt, if it differs."""


class Limits(Record):
    """Bounds on time, money and machine."""

    concurrency: int = Field(4, ge=1, le=256)
    """Trials running at once."""
    timeout_s: FiniteFloat = Field(1200, gt=0)
    """Time for the agent in one trial."""
    idle_s: FiniteFloat = Field(600, gt=0)
    """Time without output or model traffic."""
    budget_usd: FiniteFloat | None = Field(None, gt=0)
    """Cap on the run's spend, judge included. By default $50, or three times the estimate."""
    max_trials: int | None = Field(None, ge=1, le=100_000)
    """Cap on the run's trials."""
    trial_budget_usd: FiniteFloat | None = Field(None, gt=0)
    """Cap on the agent's spend in one trial."""
    attempts: int = Field(3, ge=1, le=10)
    """Tries at a trial that the infrastructure failed."""
    trigger_turns: int | None = Field(None, ge=2)
    """Stop a trial whose seed expects only skills once its choice is plain, or after this many
    replies of the model. Such a seed then has no check but `right_skills`."""
    memory_mb: int = Field(4096, ge=64)
    """Memory of one container."""
    cpus: FiniteFloat = Field(2, gt=0)
    """Processors of one container."""
    pids: int = Field(1024, ge=32)
    """Processes and threads in one container."""
    disk_mb: int = Field(10_240, ge=1)
    """What one trial may write to disk."""

    @property
    def of_one_trial(self) -> dict[str, Any]:
        """Those that can change what a trial does."""
        return self.model_dump(exclude={"concurrency", "budget_usd", "max_trials", "attempts"})


class Experiment(Record):
    """Hypothesis, variants, seeds, checks and analysis."""

    name: str
    hypothesis: str = ""
    file: str = ""
    """The file it was read from."""
    control: str
    variants: dict[str, Variant]
    narrowed: bool = False
    """`--variant` left some of the file's variants out."""
    seeds: dict[str, Seed]
    expectations: dict[str, Expect] = {}
    """By seed."""
    skill_statements: dict[str, bool] = {}
    """The user's rulings on which statements need the skill, by their text."""
    tested_files: tuple[str, ...] = ()
    """The files of skills and plugins that some variant lacks, which statements may name."""
    unreachable: tuple[str, ...] = ()
    """A sentence for each MCP server whose host `network` does not allow."""
    notes: tuple[str, ...] = ()
    """What loading skipped, left out or changed, in sentences for the user."""
    repeats: int = 3
    definitions: str = ""
    """jq definitions that all rules share."""
    rules: tuple[Rule, ...] = ()
    rubric: tuple[Dimension, ...] = ()
    judge: Judge | None = None
    analysis: Analysis = Analysis()
    limits: Limits = Limits()
    budget_origin: Literal["given", "default", "lifted"] = "given"
    """Whether `limits.budget_usd` is the user's, is abtrial's default, or was lifted."""
    prices: dict[str, Price] = {}
    sandbox: str = DEFAULT_SANDBOX
    schedule: Schedule | None = None
    rehearsal: Script = Script()
    rng: int = 0
    """Fixes the order of trials and all other draws."""

    @property
    def trees(self) -> Iterator[Tree]:
        """Every folder of input files, of the seeds and of the variants."""
        for seed in self.seeds.values():
            yield from seed.trees
        for variant in self.variants.values():
            yield from variant.trees

    @property
    def sets_load(self) -> bool:
        return any(variant.concurrency for variant in self.variants.values())

    def load_of(self, variant: str) -> int:
        return self.variants[variant].concurrency or self.limits.concurrency

    @property
    def most_at_once(self) -> int:
        return max(map(self.load_of, self.variants))

    def variant_on(self, variant: str, seed: str) -> Variant:
        """The variant, with the base, workspace and network that the seed has of its own."""
        own = self.seeds[seed].environment
        if own is None:
            return self.variants[variant]
        keys = [key for key in ("workspace", "network") if getattr(own, key)]
        if own.image or own.dockerfile:
            keys += ["image", "dockerfile"]
        return self.variants[variant].model_copy(update={key: getattr(own, key) for key in keys})

    @property
    def needs_judge(self) -> bool:
        expects = (self.expectations.get(seed) for seed in self.seeds)
        return bool(self.rubric) or any(expect and expect.judged for expect in expects)

    def stops_at_choice(self, seed: str) -> bool:
        """Whether the seed's trials end once the agent's choice of skills is plain."""
        expect = self.limits.trigger_turns and self.expectations.get(seed)
        if not expect or expect.skills is None:
            return False
        return not (expect.conditions or self.seeds[seed].verify)

    def limits_on(self, seed: str) -> Limits:
        own = self.seeds[seed].environment
        if own is None or own.timeout_s is None:
            return self.limits
        return self.limits.model_copy(update={"timeout_s": own.timeout_s})

    @property
    def fixed_repeats(self) -> int:
        """Those that are planned before any result is seen."""
        return 0 if self.analysis.until_decided else self.repeats

    @property
    def conversational(self) -> bool:
        """Whether turns and their latency are among its checks."""
        return any(v.conversational or v.driver or v.augment for v in self.variants.values())
