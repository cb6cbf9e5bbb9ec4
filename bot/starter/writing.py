"""Turns the answers into the text of threadhand.toml."""

from collections.abc import Iterator

import tomlkit

from bot.starter.answers import Answers

SLACK_TOKENS = {"app_token": "SLACK_APP_TOKEN", "bot_token": "SLACK_BOT_TOKEN"}
MATRIX_PASSWORD = "MATRIX_PASSWORD"
_HEAD = (
    "# docs/configuration.md has every key. ${NAME} is read from the environment, or from the .env beside this file."
)


def config_text(answers: Answers) -> str:
    tables = ((name, {key: value for key, value in table.items() if value}) for name, table in _tables(answers))
    return "\n".join([f"{_HEAD}\n", *(f"[{name}]\n{tomlkit.dumps(table)}" for name, table in tables if table)])


def _tables(answers: Answers) -> Iterator[tuple[str, dict[str, str | list[str]]]]:
    yield "http", {"public_url": answers.public_url}
    yield "access", {"users": answers.users.split(), "admins": answers.admin.split()}
    yield "upstreams.main", {"base_url": answers.base_url, "api_key": _read(answers.key_variable)}
    yield "agents.default", {"model": f"main/{answers.model}" if answers.base_url else answers.model}
    # Without the table the bot starts, and the variables turn Slack on once they are filled in.
    if answers.slack and all(answers.secrets[each] for each in SLACK_TOKENS.values()):
        yield "slack", {key: _read(variable) for key, variable in SLACK_TOKENS.items()}
    if answers.homeserver:
        account = {"homeserver": answers.homeserver, "user_id": answers.matrix_user}
        yield "matrix", {**account, "password": _read(MATRIX_PASSWORD)}


def _read(variable: str) -> str:
    return variable and f"${{{variable}}}"
