"""Validates the body of an OpenAI chat completion request.

Options that an agent cannot honour are rejected. Sampling options are ignored, because the agent has its own.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator
from pydantic_core import PydanticCustomError

from agent.util.formatting import paragraphs

MAX_MESSAGES = 1000
_NO_CLIENT_TOOLS = "an agent has its own tools, and can't call a client's"


def _unsupported_error(reason: str) -> PydanticCustomError:
    return PydanticCustomError("unsupported", reason)


def _unsupported(reason: str, *allowed_by_default: object) -> AfterValidator:
    """Return a validator that rejects a field unless it is empty or has one of the `harmless` values."""

    def check(value: object) -> object:
        if value and value not in allowed_by_default:
            raise _unsupported_error(reason)
        return value

    return AfterValidator(check)


def _join_text_parts(content: object) -> object:
    if not isinstance(content, list):
        return content or ""
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise _unsupported_error("only text is taken, and no images, audio or files")
    return paragraphs(*(part["text"] for part in content))


class CompletionMessage(BaseModel):
    """One message of a chat completion request."""

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_join_text_parts)] = ""
    tool_calls: Annotated[Any, _unsupported(_NO_CLIENT_TOOLS)] = None


class CompletionStreamOptions(BaseModel):
    """The `stream_options` of a chat completion request."""

    include_usage: bool | None = None


class CompletionRequest(BaseModel):
    """The body of `POST /v1/chat/completions`. `model` is the name of an agent."""

    model: str
    tools: Annotated[Any, _unsupported(_NO_CLIENT_TOOLS)] = None
    functions: Annotated[Any, _unsupported(_NO_CLIENT_TOOLS)] = None
    web_search_options: Annotated[Any, _unsupported("an agent's tools are set in the bot's config")] = None
    messages: list[CompletionMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: bool | None = None
    stream_options: CompletionStreamOptions | None = None
    n: Annotated[Any, _unsupported("there is only one answer", 1)] = None
    stop: Annotated[Any, _unsupported("an answer can't be cut at a sequence")] = None
    logprobs: Annotated[Any, _unsupported("an agent has no probabilities to give")] = None
    response_format: Annotated[Any, _unsupported("the answer is Markdown", {"type": "text"})] = None
    modalities: Annotated[Any, _unsupported("the answer is text", ["text"])] = None

    @field_validator("messages")
    @classmethod
    def _ends_with_user_message(cls, messages: list[CompletionMessage]) -> list[CompletionMessage]:
        if messages[-1].role != "user":
            raise _unsupported_error("the last one must be the user's")
        return messages

    @property
    def roles_and_texts(self) -> list[tuple[str, str]]:
        """The role and the text of each message.

        The text is stripped, because clients differ in the white space they keep.
        """
        return [(message.role, message.content.strip()) for message in self.messages]
