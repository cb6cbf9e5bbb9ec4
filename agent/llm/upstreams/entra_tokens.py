"""Access tokens for Azure OpenAI from Microsoft Entra ID. This module needs the `azure` extra."""

from azure.core.exceptions import AzureError
from azure.identity.aio import DefaultAzureCredential, get_bearer_token_provider

from agent.llm.base import ModelError

SCOPE = "https://cognitiveservices.azure.com/.default"


class EntraTokenProvider:
    """Gets bearer tokens with whichever Azure credential this machine has."""

    def __init__(self) -> None:
        self._credential = DefaultAzureCredential()
        self._get_token = get_bearer_token_provider(self._credential, SCOPE)

    async def token(self) -> str:
        """Return a token, which is cached until shortly before it expires. Raises `ModelError`."""
        try:
            return await self._get_token()
        except AzureError as error:
            message = (
                "I could not get a token for the model's server from Entra ID. An operator will find why in the log."
            )
            raise ModelError(message, detail=str(error)[:1000]) from None

    async def close(self) -> None:
        await self._credential.close()
