"""Makes a tool of a typed async function: its name, docstring and signature are what the model sees."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import ConfigDict, ValidationError, create_model

from agent.tools.contract import Tool, ToolError


def tool(*, read_only: bool) -> Callable[[Callable[..., Awaitable[str]]], Tool]:
    def build(function: Callable[..., Awaitable[str]]) -> Tool:
        fields: dict[str, Any] = {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in inspect.signature(function, eval_str=True).parameters.items()
        }
        signature = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)

        async def run(arguments: dict[str, Any]) -> str:
            try:
                typed = signature.model_validate(arguments)
            except ValidationError as error:
                raise ToolError("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())) from error
            return await function(**dict(typed))

        return Tool(function.__name__, inspect.getdoc(function) or "", signature.model_json_schema(), read_only, run)

    return build
