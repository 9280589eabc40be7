"""The ids under which Bedrock's InvokeModel serves Claude, which differ by model and region."""

import re

_VERSIONED = {
    "claude-haiku-4-5": "claude-haiku-4-5-20251001-v1:0",
    "claude-sonnet-4-0": "claude-sonnet-4-20250514-v1:0",
    "claude-sonnet-4-5": "claude-sonnet-4-5-20250929-v1:0",
    "claude-opus-4-0": "claude-opus-4-20250514-v1:0",
    "claude-opus-4-1": "claude-opus-4-1-20250805-v1:0",
    "claude-opus-4-5": "claude-opus-4-5-20251101-v1:0",
    "claude-opus-4-6": "claude-opus-4-6-v1",
    "claude-3-5-sonnet-20241022": "claude-3-5-sonnet-20241022-v2:0",
}
"""Later models have the same id on Bedrock as at Anthropic."""
_CONTINENTS = {"us-gov-": "us-gov", "us-": "us", "eu-": "eu"}
_COUNTRIES = {
    "ap-northeast-1": "jp",
    "ap-northeast-3": "jp",
    "ap-southeast-2": "au",
    "ap-southeast-4": "au",
}
_HAS_APAC_PROFILE = re.compile(r"claude-3-|claude-sonnet-4-20250514")
_GUESSED_PREFIX = "apac.anthropic."
"""Claude Code uses it for every model in Asia when it cannot list the account's profiles."""


def profiles_for(model: str, region: str, declared: str | None) -> list[str]:
    """Return the ids to try for a model, nearest first.

    Any id but Anthropic's own is sent as it is, unless it is Claude Code's guess. `declared` is the
    id in the experiment, which is no guess.
    """
    if model != (declared or "").removesuffix("[1m]"):
        model = model.removeprefix(_GUESSED_PREFIX)
    if not model.startswith("claude-"):
        return [model]
    name = _VERSIONED.get(model, model)
    if re.search(r"-\d{8}$", name):
        name += "-v1:0"
    return [f"{area}.anthropic.{name}" for area in _areas(name, region)]


def _areas(name: str, region: str) -> list[str]:
    for start, area in _CONTINENTS.items():
        if region.startswith(start):
            return [area]
    if region.startswith("ap-") and _HAS_APAC_PROFILE.match(name):
        return ["apac"]
    if region in _COUNTRIES:  # Only some models have a profile there.
        return [_COUNTRIES[region], "global"]
    return ["global"]
