"""Which values of a config are hidden as credentials, and which ordinary values are left alone."""

import logging

import pytest
import structlog

from agent.util.secret_redactor import SecretRedactor
from bot.monitoring import logs
from tests.support.config import load_config

KEY = "q7Zk29xLm4Tt81Vb"
UUID = "3f2b8c1e-9d4a-4e7b-a1c6-5e8f0d2b7a93"
MODEL = '[agents.default]\nmodel = "main/m"\n[upstreams.main]\n'
SERVER = '[mcp.a]\ncommand = "server"\n'
TOOL = '[tools.a]\ndescription = "A tool."\n'
ROUTE = '[webhooks.a]\nverify = "bearer"\nsecret = "sesame-1"\nprompt = "Look."\ncallback_secret = "whsec_c2VjcmV0"\n'


@pytest.fixture
def redactor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def redactor(text, value):
        (file := tmp_path / "threadhand.toml").write_text(text.replace("VALUE", value))
        return load_config(file, {"GIVEN": value} if "${GIVEN}" in text else {}).redactor

    return redactor


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (SERVER + 'env = {API_TOKEN = "VALUE"}', "sesame"),
        (SERVER + 'env = {DB_PASSWORD = "${GIVEN}"}', "correct horse"),
        (SERVER + 'env = {ACME = "VALUE"}', KEY),
        (SERVER + 'env = {DATABASE = "postgresql://app:VALUE@db/app"}', "hunter2!"),
        (SERVER + 'args = ["--token", "VALUE"]', "sesame"),
        (SERVER + 'args = ["--api-key=VALUE"]', "abc-123-def"),
        (SERVER + 'args = ["--header", "Authorization: Bearer VALUE"]', "abc-123-def"),
        (SERVER + 'args = ["${GIVEN}"]', KEY),
        (SERVER + 'args = ["${GIVEN}"]', "Tr0ub4dor&3"),
        (TOOL + 'command = ["login", "${GIVEN}"]', "hunter2!"),
        ('[mcp.a]\nurl = "https://a.example/${GIVEN}/sse"', "correct-horse-battery"),
        ('[mcp.a]\nurl = "https://a.example/VALUE/mcp"', UUID),
        ('[mcp.a]\nurl = "https://a.example/mcp?apiKey=${GIVEN}"', "abc-123"),
        ('[mcp.a]\nurl = "https://me:${GIVEN}@a.example/mcp"', "p^ss-word"),
        ('[mcp.a]\nurl = "https://a.example/mcp"\nheaders = {X-Acme = "VALUE"}', KEY),
        (MODEL + 'base_url = "https://gateway.example/VALUE/v1"', KEY),
        (MODEL + 'api_key = "VALUE"', "sk-short"),
        (ROUTE + 'callback_url = "https://a.example/done?token=VALUE"', "abc-123"),
        ('[warnings]\nwebhook_url = "https://a.example/hooks/${GIVEN}"', "correct-horse-battery"),
        ('[traces]\nendpoint = "https://a.example/VALUE/v1/traces"', KEY),
        ('[remote_agents.a]\nurl = "https://a.example/agents/VALUE"', KEY),
        ('database = "postgresql://app:VALUE@db/app"', "hunter2"),
        (TOOL + 'url = "https://a.example"\nheaders = {Authorization = "Bearer VALUE"}', "abc-123-def"),
        (TOOL + 'command = ["curl", "--token", "VALUE"]', "sesame"),
        ('[extensions.a]\napi_key = "VALUE"', "abc-123-def"),
    ],
)
def test_a_credential_is_hidden_wherever_the_config_has_it(redactor, text, value):
    assert redactor(text, value)(f"refused {value}.") == "refused [secret]."


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (SERVER + 'env = {MODE = "VALUE"}', "production"),
        (SERVER + 'env = {MODE = "${GIVEN}"}', "production"),
        (SERVER + 'env = {REGION = "VALUE"}', "eu-central-1"),
        (SERVER + 'env = {JIRA_PROJECT_KEY = "VALUE"}', "PLATFORM"),
        (SERVER + 'env = {PROJECT_ID = "VALUE"}', UUID),
        (SERVER + 'env = {JIRA_URL = "${GIVEN}"}', "https://acme.example/jira"),
        (SERVER + 'env = {GOOGLE_APPLICATION_CREDENTIALS = "VALUE"}', "/etc/acme/account.json"),
        (SERVER + 'args = ["--repository", "${GIVEN}"]', "/srv/tmp8x2k1q9z/shop"),
        (SERVER + 'args = ["-y", "VALUE"]', "@modelcontextprotocol/server-filesystem@2025.1.14"),
        ('[mcp.a]\nurl = "https://a.example/${GIVEN}/mcp"', "engineering"),
        ('[mcp.a]\nurl = "https://a.example/mcp"\nheaders = {Accept = "VALUE"}', "application/json"),
        ('[shell]\nenv = {LANG = "VALUE"}', "en_US.UTF-8"),
        (MODEL + 'api_key = "VALUE"', "ollama"),
        ('database = "postgresql://VALUE:VALUE@db/app"', "postgres"),
        ('database = "postgresql://app@db/VALUE"', "threadhand_production"),
        (TOOL + 'url = "https://a.example/${GIVEN}/status"', "production"),
        ('[agents.default]\ninstructions = "The release is VALUE."', "9fceb02d0ae598e95dc970b74767f19372d61af8"),
    ],
)
def test_an_ordinary_value_stays_in_results(redactor, text, value):
    assert redactor(text, value)(f"it is {value}.") == f"it is {value}."


def test_secrets_are_found_throughout_a_result_of_two_megabytes():
    secrets = [f"/{number}-{KEY}" for number in range(50)]
    filler = "Some ordinary words, a/path and a_name.\n" * 1000
    assert SecretRedactor(secrets)(filler.join(secrets)) == filler.join(["[secret]"] * 50)


def test_a_token_that_the_config_does_not_know_is_kept_out_of_the_log(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.configure(())
    logging.getLogger("aiohttp").error("GET /sync?access_token=%s with Bearer %s failed", KEY, KEY)
    structlog.reset_defaults()
    assert "GET /sync?access_token=[secret] with Bearer [secret] failed" in capsys.readouterr().err
