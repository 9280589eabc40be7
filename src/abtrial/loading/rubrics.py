"""An experiment's rubric: files, and ready dimensions by name."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from abtrial.errors import InputError
from abtrial.files.places import BUNDLED
from abtrial.files.text import nearest
from abtrial.loading.instruments import read_rubric
from abtrial.model.checks import Dimension, check_name
from abtrial.model.experiment import Variant


def dimensions_of(part: Path | Mapping[str, str], control: Variant) -> list[Dimension]:
    """A path that is no file may be a ready dimension's name. A mapping gives each more text."""
    if isinstance(part, Path) and (part.exists() or not is_ready(part)):
        return list(read_rubric(part))
    named = {part.name: ""} if isinstance(part, Path) else part
    return [_completed(name, text, control) for name, text in named.items()]


def is_ready(path: Path) -> bool:
    return path.name.lower().replace("-", "_") in ready()


@cache
def ready() -> dict[str, Dimension]:
    return {each.name: each for each in read_rubric(BUNDLED / "rubrics/conversation.yaml")}


def _completed(name: str, text: str, control: Variant) -> Dimension:
    """All arms are held to the control's policy and tools, so that the judge stays blind."""
    if not (dimension := ready().get(check_name(name))):
        raise InputError(f"`{name}` is not a ready dimension. {nearest(name, ready())}")
    tools = "\n".join(f"- {n}: {tool.description}" for n, tool in control.defined_tools.items())
    needs = {"policy_kept": ("policy", control.system_prompt), "right_tool": ("tools", tools)}
    what, default = needs.get(dimension.name, ("", ""))
    if what and not (text := text.strip() or default or ""):
        raise InputError(
            f"`{name}` needs the {what}, and the control has none. Give the text in the "
            f'experiment, as rubric: [{{{name}: "..."}}]'
        )
    return dimension.model_copy(update={"rubric": f"{dimension.rubric}{text}"})
