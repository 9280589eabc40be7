"""Claude in Microsoft Foundry, which speaks the Messages API at an address of its own."""

import os

import httpx2

from abtrial.errors import InputError
from abtrial.providers.anthropic import Anthropic


class Foundry(Anthropic):
    cloud = True
    structured_output = False
    url_variable = "ANTHROPIC_FOUNDRY_BASE_URL"
    key_variables = ("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN")
    subscription_variable = None

    @classmethod
    def usual_url(cls) -> str:
        resource = os.environ.get("ANTHROPIC_FOUNDRY_RESOURCE", "").strip()
        if not resource:
            raise InputError(
                "`provider: foundry` needs your resource. Export ANTHROPIC_FOUNDRY_RESOURCE, or "
                "add `base_url: https://RESOURCE.services.ai.azure.com/anthropic`."
            )
        return f"https://{resource}.services.ai.azure.com/anthropic"

    def credentials(self, request: httpx2.Request) -> dict[str, str]:
        # An Entra token is a JWT, and an API key has no dots.
        if "." in self.key or self.key_env == self.key_variables[1]:
            return {"authorization": f"Bearer {self.key}"}
        return {"x-api-key": self.key}

    @classmethod
    def dialect_env(cls, gateway_url: str) -> dict[str, str]:
        return {
            "CLAUDE_CODE_USE_FOUNDRY": "1",
            "CLAUDE_CODE_SKIP_FOUNDRY_AUTH": "1",
            cls.url_variable: gateway_url,
        }
