"""The `[web]` section of the config, which applies to every tool that opens a URL."""

import re
from ipaddress import ip_network
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, HttpUrl, SecretStr, model_validator

BRAVE = "https://api.search.brave.com/"


def _check_domain(name: str) -> str:
    if not re.fullmatch(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*", name):
        raise ValueError(f'{name!r} is no domain; write "example.org" or "*.example.org", with no scheme, port or path')
    return name.lower() if name.isascii() else ".".join(label.encode("idna").decode() for label in name.split("."))


Domain = Annotated[str, AfterValidator(_check_domain)]
"""A domain such as "example.org" or "*.example.org", in its ASCII form."""


def _check_private(entry: str) -> str:
    if re.fullmatch(r"[\d./]+|.*:.*", entry):
        try:
            return str(ip_network(entry, strict=False))
        except ValueError:
            raise ValueError(f'{entry!r} is no address or network; write it as in "10.0.0.0/8"') from None
    return _check_domain(entry)


class SearchSettings(BaseModel, extra="forbid", frozen=True):
    """The `[web.search]` section of the config: the search engine to use."""

    provider: Literal["searxng", "brave"]
    url: HttpUrl | None = None
    api_key: SecretStr | None = None

    @model_validator(mode="after")
    def _check_required_key(self) -> Self:
        required = "url" if self.provider == "searxng" else "api_key"
        if not getattr(self, required):
            raise ValueError(f"{self.provider} needs {required}; set it")
        return self


class WebSettings(BaseModel, extra="forbid", frozen=True):
    """Which sites and addresses the tools may reach."""

    domains: tuple[Domain, ...] = ()
    """The sites on which any URL may be opened with no approval."""
    private: tuple[Annotated[str, AfterValidator(_check_private)], ...] = ()
    """The private names and networks that the address guard allows."""
    search: SearchSettings | None = None
