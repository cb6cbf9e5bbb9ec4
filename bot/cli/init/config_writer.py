"""Turns the answers of `init` into the text of threadhand.toml."""

from collections.abc import Iterator

import tomlkit

from bot.cli.init.answers import SetupAnswers

SLACK_TOKEN_VARIABLES = {"app_token": "SLACK_APP_TOKEN", "bot_token": "SLACK_BOT_TOKEN"}
MATRIX_PASSWORD_VARIABLE = "MATRIX_PASSWORD"
_HEADER_COMMENT = (
    "# docs/configuration.md has every key. ${NAME} is read from the environment, or from the .env beside this file."
)


def render_config(answers: SetupAnswers) -> str:
    """Return the config's text. Empty values and empty tables are left out."""
    sections = [f"{_HEADER_COMMENT}\n"]
    for name, table in _tables(answers):
        if values := {key: value for key, value in table.items() if value}:
            sections.append(f"[{name}]\n{tomlkit.dumps(values)}")
    return "\n".join(sections)


def _tables(answers: SetupAnswers) -> Iterator[tuple[str, dict[str, str | list[str]]]]:
    yield "http", {"public_url": answers.public_url}
    yield "access", {"users": answers.users.split(), "admins": answers.admin.split()}
    yield "upstreams.main", {"base_url": answers.base_url, "api_key": _reference(answers.key_variable)}
    yield "agents.default", {"model": f"main/{answers.model}" if answers.base_url else answers.model}
    # Without the table the bot starts, and the variables turn Slack on once they are filled in.
    if answers.slack and all(answers.secrets[variable] for variable in SLACK_TOKEN_VARIABLES.values()):
        yield "slack", {key: _reference(variable) for key, variable in SLACK_TOKEN_VARIABLES.items()}
    if answers.homeserver:
        account = {"homeserver": answers.homeserver, "user_id": answers.matrix_user}
        yield "matrix", {**account, "password": _reference(MATRIX_PASSWORD_VARIABLE)}


def _reference(variable: str) -> str:
    """Return `${VARIABLE}`, or an empty text if there is no variable."""
    return variable and f"${{{variable}}}"
