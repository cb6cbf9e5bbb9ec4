"""The names of accounts. An account is one connection to a platform: `slack`, or `slack.eu` for a further workspace."""

from collections.abc import Iterable

WEB_ACCOUNT = "web"
"""The account of the web chat, the console, the API and the gateways."""
SERVER_ACCOUNT = "automation"
"""The account of runs and sessions that belong to no channel, and of work that only one server may do.

The `threadhand serve` process holds it. Its value is stored in rows.
"""


def platform_of(account: str) -> str:
    return account.partition(".")[0]


def accounts_on(accounts: Iterable[str], name: str, first: str = "") -> list[str]:
    """Return the accounts on the platform of a place's or a person's name. The account `first` is sorted first."""
    on_platform = [account for account in accounts if name.startswith(f"{platform_of(account)}:")]
    return sorted(on_platform, key=lambda account: account != first)
