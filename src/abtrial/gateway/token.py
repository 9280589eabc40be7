"""A trial's random token, which keeps any cache from giving two trials one answer."""

import json
import re
import secrets

from abtrial.providers.provider import body_of

_SLASH_COMMAND = re.compile(r"\s*/[^\s/]+(\s|$)")
_TEXT_BLOCK_TYPES = {"messages": "text", "input": "input_text"}
"""By the field that holds a request's history. The Responses API has `input`."""


class RandomToken:
    """The token of one attempt, which usually ends its first prompt.

    A slash command would take it as an argument, so then the gateway adds it to the requests.
    """

    def __init__(self) -> None:
        self.value = secrets.token_hex(6)
        self._text = f"[ref {self.value}]"
        self._goes_in_requests = False

    def add_to_prompt(self, prompt: str, calls_model: bool) -> str:
        """Return the first prompt to send. `calls_model` is false for a user's own bot."""
        if not _SLASH_COMMAND.match(prompt):
            return f"{prompt}\n\n{self._text}"
        self._goes_in_requests = calls_model
        return prompt

    def add_to_request(self, content: bytes) -> bytes:
        """Return the body to forward, with the token if the prompt could not take it.

        It always ends the first user message, so that the trial's prompt cache stays valid.
        """
        if not self._goes_in_requests:
            return content
        try:
            body = body_of(content)
        except ValueError:
            return content  # The gateway refuses it.
        if isinstance(body.get("input"), str):
            body["input"] = [{"role": "user", "content": body["input"]}]
        for field, block_type in _TEXT_BLOCK_TYPES.items():
            if self._append(body.get(field), block_type):
                return json.dumps(body).encode()
        return content

    def _append(self, messages: object, block_type: str) -> bool:
        """Add the token to the first user message, and return whether there was one."""
        if not isinstance(messages, list):
            return False
        token_block = {"type": block_type, "text": self._text}
        for message in messages:
            match message:
                case {"role": "user", "content": str(text)}:
                    message["content"] = [{"type": block_type, "text": text}, token_block]
                    return True
                case {"role": "user", "content": list(blocks)}:
                    blocks.append(token_block)
                    return True
        return False
