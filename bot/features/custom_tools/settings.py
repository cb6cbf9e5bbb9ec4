"""The settings of custom tools."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator, model_validator

from agent.sandbox.settings import VariableName
from agent.tools.declared_parameters import DeclaredParameter, config_error
from agent.util.config_templates import (
    NAME_PATTERN,
    ConfigPath,
    ConfigTemplate,
    EnvVariable,
    ExpandedString,
    TemplateField,
    walk_leaves,
)
from agent.util.durations import Seconds
from bot.config.declarations import FeatureConfig
from bot.config.field_types import Name
from bot.features.custom_tools.command_template import CommandTemplate
from bot.features.custom_tools.request_template import METHODS_WITH_BODY, RequestTemplate, default_body, parse_body
from bot.features.custom_tools.url_template import UrlTemplate


def _check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name) or len(name) > 64:
        raise ValueError("a name has up to 64 letters, digits, - and _, and begins with a letter; rename it")
    return name


def _as_group(written: object) -> object:
    return written if isinstance(written, list) else [written]


class CustomToolSettings(BaseModel, extra="forbid", frozen=True):
    """`[tools.NAME]`: a tool that sends one HTTP request (`url`) or runs one program (`command`)."""

    description: str = Field(pattern=r"\S")
    parameters: dict[Annotated[str, AfterValidator(_check_name)], DeclaredParameter] = {}
    read_only: bool = False
    timeout: Seconds = 30
    url: TemplateField | None = None
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    headers: dict[str, TemplateField] = {}
    body: Annotated[Any, AfterValidator(parse_body)] = Field(default=None, exclude=True)
    command: tuple[Annotated[tuple[TemplateField, ...], Field(min_length=1), BeforeValidator(_as_group)], ...] = ()
    env: dict[VariableName, TemplateField] = {}

    @field_validator("method", mode="before")
    @classmethod
    def _uppercase_method(cls, method: object) -> object:
        return method.upper() if isinstance(method, str) else method

    @field_validator("description", "parameters", mode="before")
    @classmethod
    def _refuse_environment_variables(cls, written: object) -> object:
        if any(isinstance(leaf, ExpandedString) for _, leaf in walk_leaves(written)):
            raise ValueError("the model reads this, so nothing in it can come from the environment; write it out")
        return written

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("set either url (a request to send) or command (a program to run)")
        if unused_keys := self.model_fields_set & ({"env"} if self.url else {"method", "headers", "body"}):
            raise config_error(
                (min(unused_keys),), f"would have no effect with {'url' if self.url else 'command'}; remove it"
            )
        for key, template in self._all_templates:
            for name in template.placeholder_names:
                self._check_placeholder(key, template, name)
        has_default_body = self.method in METHODS_WITH_BODY and self.body is None
        if not has_default_body:
            for name in self._unused_parameters:
                raise config_error(
                    ("parameters", name), f"lands nowhere; write {{{name}}} where it belongs, or remove it"
                )
        self.template.check()
        return self

    def _check_placeholder(self, key: ConfigPath, template: ConfigTemplate, name: str) -> None:
        if not (parameter := self.parameters.get(name)):
            raise config_error(
                key, f"there is no parameter {name}; add it to parameters, or write {{{{{name}}}}} for text"
            )
        if key[0] in ("url", "command"):
            return  # `UrlTemplate` and `CommandTemplate` have their own checks.
        if parameter.type == "list" and not (key[0] == "body" and template.is_single_placeholder):
            raise config_error(key, f"{{{name}}} is a list, which can't be written as text; make it a string")
        if parameter.may_be_missing and (not template.is_single_placeholder or isinstance(key[-1], int)):
            raise config_error(
                key, f"{{{name}}} may be missing; make it the whole value of a key, or give it a default"
            )

    @cached_property
    def template(self) -> RequestTemplate | CommandTemplate:
        if not self.url:
            return CommandTemplate(self.command, self.env, self.parameters)
        body = default_body(self._unused_parameters) if self.body is None else self.body
        return RequestTemplate(self.method, UrlTemplate.parse(self.url, self.parameters), self.headers, body)

    @property
    def template_fields(self) -> dict[str, Any]:
        """The settings that can hold templates, and so also credentials, by their keys."""
        return {"url": self.url, "headers": self.headers, "body": self.body, "command": self.command, "env": self.env}

    @property
    def variables(self) -> list[EnvVariable]:
        """The environment variables that the tool's templates use."""
        return [part for _, template in self._all_templates for part in template.parts if isinstance(part, EnvVariable)]

    @property
    def _all_templates(self) -> Iterator[tuple[ConfigPath, ConfigTemplate]]:
        """Each template with its key. An argument of the command has the key of its group."""
        for key, leaf in walk_leaves(self.template_fields):
            if isinstance(leaf, ConfigTemplate):
                yield key[:2] if key[0] == "command" else key, leaf

    @property
    def _unused_parameters(self) -> list[str]:
        used = {name for _, template in self._all_templates for name in template.placeholder_names}
        return [name for name in self.parameters if name not in used]


class CustomToolsConfig(FeatureConfig, frozen=True):
    """The custom tools feature's section of threadhand.toml."""

    tools: dict[Name, CustomToolSettings] = Field(default={})

    @property
    def tool_variables(self) -> list[EnvVariable]:
        """The environment variables that any of the tools uses."""
        return [variable for tool in self.tools.values() for variable in tool.variables]
