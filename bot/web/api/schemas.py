"""The pydantic models that several API operations share, and helpers for pagination."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from storage import records
from storage.schema.columns import new_id

Time = Annotated[float, Field(description="Unix seconds.")]
Item = TypeVar("Item")
PUBLISH_DOCSTRING = ConfigDict(json_schema_extra=None)


def _drop_class_description(schema: dict[str, Any]) -> None:
    schema.pop("description", None)


class ApiModel(BaseModel):
    """The base of all API models. A response model can be built from any object with the same attributes.

    The docstrings of its fields are written for API clients, and appear in the OpenAPI document. The docstring of a
    class does not, unless the class sets `model_config = PUBLISH_DOCSTRING`.
    """

    model_config = ConfigDict(
        frozen=True,
        from_attributes=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
        json_schema_extra=_drop_class_description,
    )


class ApiRequestModel(ApiModel, extra="forbid"):
    """The base of the models of a request. Unknown fields are an error."""


class Once(ApiRequestModel):
    """A request body with an idempotency key."""

    id: str = Field(default_factory=new_id, pattern=r"^[A-Za-z0-9_-]{1,64}$")
    """Of your choice. Sent again with the same one, the request has no second effect."""


class WaitQuery(ApiRequestModel):
    """The query of an operation that can wait for a change before it responds (long polling)."""

    wait: float = Field(default=0, ge=0, le=300, allow_inf_nan=False)
    """For how many seconds the answer may be held back, until there is more to say."""


class PageQuery(ApiRequestModel):
    """The query of an operation that returns a list in pages."""

    limit: int = Field(default=50, ge=1, le=200)


class NumberCursorQuery(PageQuery):
    """A page query whose cursor is a number: an offset, or the id of the last item."""

    cursor: str = Field(default="", pattern=r"^[0-9]{0,18}$")
    """The `next` of the page before."""

    @property
    def number(self) -> int:
        return int(self.cursor or 0)


class TimeCursorQuery(PageQuery):
    """A page query whose cursor is the time and the id of the last item."""

    cursor: str = Field(default="", pattern=r"^([0-9]{1,12}\.[0-9]{1,20}_[0-9a-z.]{1,100})?$")
    """The `next` of the page before."""

    @property
    def before(self) -> tuple[float, str] | None:
        at, _, key = self.cursor.partition("_")
        return (float(at), key) if self.cursor else None


class Page(ApiModel, Generic[Item]):
    """One page of a list."""

    items: list[Item]
    next: str | None
    """The `cursor` for the next page, or null on the last."""


def make_page(items: Sequence[Item], query: PageQuery, cursor: Callable[[Item], object]) -> Page[Item]:
    """Return a page of `items`.

    Fetch one item more than the limit, so that this can tell whether a next page exists.
    """
    page_items = list(items[: query.limit])
    return Page(items=page_items, next=str(cursor(page_items[-1])) if len(items) > query.limit else None)


def slice_page(items: Sequence[Item], query: NumberCursorQuery) -> Page[Item]:
    """Return one page of a complete list. The cursor is an offset."""
    return make_page(items[query.number :], query, lambda _: query.number + query.limit)


class Fault(ApiModel):
    """One invalid field of a request."""

    field: str
    message: str


class Error(ApiModel):
    """The body of every error response, as `bot.web.errors` writes it."""

    code: str
    message: str
    details: list[Fault] | None
    """Each thing that is wrong with a request, if the code is `invalid`."""


class Person(ApiModel):
    """The author of a message, or someone who requested or decided something."""

    id: str
    name: str


class Role(StrEnum):
    """The values of `MessageRole`, under the name that the OpenAPI document has for them."""

    REQUEST = records.MessageRole.REQUEST.value
    STEER = records.MessageRole.STEER.value
    CONTEXT = records.MessageRole.CONTEXT.value
    ASSISTANT = records.MessageRole.ASSISTANT.value


class Message(ApiModel):
    """One message of a session."""

    id: int
    turn_id: str
    role: Role
    """A `request` began its turn, a `steer` joined it, and `context` was only there to be read."""
    author: Person | None
    text: str
    """Markdown. Empty where the model only made calls."""
    created_at: Time


class Call(ApiModel):
    """One tool call of a turn."""

    id: int
    message_id: int
    tool: str
    arguments: str
    """As the model wrote them, which is JSON unless it erred."""
    state: records.CallState
    result: str
