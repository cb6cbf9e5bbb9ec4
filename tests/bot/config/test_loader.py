import json
import logging
import re
from pathlib import Path

import pytest
import structlog

from bot.config.base import StartError
from bot.monitoring import logs
from tests.support.config import load_config
from tests.support.manual import PAGES, blocks

ROUTE = '[webhooks.ci]\nverify = "bearer"\nsecret = "s"\n'
GOOD = '[slack]\nbot_token = "${BOT}"\napp_token = "xapp-1"\n[agents.default]\ninstructions = """Grüße\n🧵"""\n'


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(text, **env):
    Path("threadhand.toml").write_text(text)
    return load_config(None, env)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{ROUTE}prompt = "{{{{ body.a"', "webhooks.ci.prompt: line 1: unexpected end of template"),
        (f'{ROUTE}prompt = "{{{{ payload.a }}}}"', "there is no variable 'payload'; there are body, headers"),
        (f'{ROUTE}filter = "body.a = 1"', "webhooks.ci.filter: line 1: expected token"),
        (f'{ROUTE}deliver_to = "#ops"', "webhooks.ci.deliver_to: '#ops' is not one place"),
        (f'{ROUTE}post = "x"', "webhooks.ci: post needs deliver_to"),
        (f'{ROUTE}callback_url = "http://127.0.0.1/"', "every callback is signed"),
        (f'{ROUTE}workflows = ["x"]', "webhooks.ci.workflows: there is no workflow 'x'; add [workflows.x]"),
        (
            f'{ROUTE}[[rules]]\nusers = ["webhook:cii"]\naction = "deny"',
            "there is no webhook 'cii'; did you mean 'ci'?",
        ),
        ('[webhooks.ci]\nsecret = "s"', "webhooks.ci.verify: is missing"),
        ('[jobs.a]\ncron = "0 9 * *"\nprompt = "x"', "jobs.a.cron: '0 9 * *' is no cron schedule"),
        ('[jobs.a]\nprompt = "x"', "jobs.a: set exactly one of cron, every and at"),
        ('[jobs.a]\nevery = "1h"\nprompt = "x"\ntimezone = "Berlin"', "'Berlin' is not an IANA time zone"),
        ('[workflows.a]\nsteps = [{prompt = "x", retrys = 1}]', "steps[1].retrys: unknown key; did you mean retries?"),
        ('[workflows.a]\nsteps = ["x"]\nproject = "p"', "workflows.a.project: there is no project 'p'"),
        ('[workflows.a]\nsteps = ["x"]\ninput_schema = {type = "text"}', "input_schema: this is no JSON Schema"),
        ('data_dri = "x"', "data_dri: unknown key; did you mean data_dir?"),
        ("[http]\nzzz = 1", "http.zzz: unknown key; the keys here are host, port, public_url, api_token"),
        (
            '[[rules]]\naction = "ask"\n[[rules]]\naction = "ask"\naprovers = []',
            "rules[2].aprovers: unknown key; did you mean approvers?",
        ),
        ('[mcp.a]\ncomand = "x"', "mcp.a.comand: unknown key; did you mean command?"),
        ("[agents.defualt]", "agents: 'defualt' is too like a slip; did you mean default?"),
        ('[places."slack:C1"]\nagent = "opps"\n[agents.ops]', "places.slack:C1.agent: there is no agent 'opps'; did"),
        ('[places."#ops"]', "'#ops' names no place"),
        ('[places."slack:C1"]\nrespnd = "mention"', "respnd: unknown key; did you mean respond?"),
        ('[[rules]]\naction = "deny"\nagents = ["ops"]', "rules[1].agents: there is no agent 'ops'"),
        ('[[rules]]\naction = "deny"\narguments = {a.b = "x"}', "rules[1].arguments.a: must be a glob"),
        ('[[rules]]\naction = "ask"\napprovers = ["slack:U1"]\nquorum = 2', "it needs 2 people, and approvers has 1"),
        ('[roles]\na = ["slack:@sre-*"]', "by its whole handle"),
        ("[access]\nrate_limit = {request = 1, requests = 1}", "request: unknown key; did you mean requests?"),
        ('[slack.accounts.eu]\nbot_token = "xoxb-1"', "slack.accounts.eu: set app_token"),
        (
            '[slack]\nbot_token = "xoxb-1"\napp_token = "a"\naccounts.eu = {bot_token = "xoxb-1", app_token = "b"}',
            "slack: two accounts share a token",
        ),
        ('[http]\nport = "high"', "http.port: must be a valid integer"),
        ('[[rules]]\naction = "maybe"', "rules[1].action: must be 'allow', 'ask' or 'deny'"),
        ('[rules]\naction = "ask"', "rules: must be a list: [[rules]] for each rule"),
        ('[[rules]]\naction = "ask"\ntimeout = "soon"', "rules[1].timeout: 'soon' is not a length of time"),
        ('[[rules]]\naction = "allow"\nquorum = 2', "rules[1]: quorum would have no effect"),
        ('[[rules]]\naction = "deny"\ntools = ["git.push"]', "rules[1].tools[1]: 'git.push' can match no tool"),
        ('[[rules]]\naction = "ask"\napprovers = ["role:oncal"]\n[roles]\noncall = []', "did you mean 'oncall'?"),
        ('[access]\nusers = "slack:*"', 'access.users: must be a list, as in ["a"]'),
        ('[access]\nadmins = ["U123"]', "access.admins[1]: 'U123' names nobody"),
        ('[people]\na = ["slack:U1"]\nb = ["slack:U1"]', "people.b: 'slack:U1' is also under a"),
        ('[upstreams.main]\n[agents.default]\nmodel = "mian/x"', "agents.default.model: there is no upstream 'mian'"),
        ("[upstreams.main]", 'agents.default.model: is missing; set it, as in "main/MODEL"'),
        ('[upstreams.main]\nbase_url = "localhost:8080"', "upstreams.main.base_url: must be a URL"),
        ('[upstreams.main]\napi_key = "${NO_KEY}"', "upstreams.main.api_key: NO_KEY is not set; export it"),
        (
            '[slack]\nbot_token = "xoxb-1"\nsigning_secret = ""',
            "slack: set app_token (for Socket Mode) or signing_secret",
        ),
        ('[slack]\nbot_token = "xapp-1"\napp_token = "xoxb-1"', "slack: bot_token and app_token are swapped"),
        ('[matrix]\nhomeserver = "https://m.example.org"\nuser_id = "hand"', "matrix.user_id: write the whole id"),
        ("[mcp.a]", "mcp.a: set either command"),
        ('[mcp.a__b]\ncommand = "x"', "mcp.a__b: a name may have"),
        ('database = "mysql://x"', "database: write it like"),
        ('data_dir =\xa0"x"', "no-break space"),
        ("data_dir = \u201cx\u201d", "curly quotes"),
        ('data_dir = "C:\\Users"', "in single quotes"),
        ("[http\n", "this is not valid TOML"),
    ],
)
def test_a_mistake_is_one_line_with_the_key_and_the_mend(text, message):
    with pytest.raises(StartError) as raised:
        loaded(text)
    [line] = str(raised.value).splitlines()
    assert line.startswith("threadhand.toml: ") and message in line


def test_every_unset_variable_is_named_at_once():
    with pytest.raises(StartError, match=r"slack\.bot_token: BOT is not set.*\n.*slack\.app_token: APP is not set"):
        loaded('[slack]\nbot_token = "${BOT}"\napp_token = "${APP}"')


def test_a_mistake_in_the_environment_names_the_variable():
    with pytest.raises(StartError, match=r"environment: slack: set SLACK_APP_TOKEN .* or SLACK_SIGNING_SECRET"):
        load_config(None, {"SLACK_BOT_TOKEN": "xoxb-1"})
    with pytest.raises(StartError, match="environment: MATRIX_USER_ID: is missing"):
        load_config(None, {"MATRIX_HOMESERVER": "https://m.example.org"})


def test_a_named_file_must_exist_and_paths_start_at_it(tmp_path):
    with pytest.raises(StartError, match=r"etc/hand\.toml: can't be read"):
        load_config(Path("etc/hand.toml"), {})
    Path("etc").mkdir()
    Path("etc/hand.toml").write_text('data_dir = "state"')
    assert load_config(Path("etc/hand.toml"), {}).data_dir == tmp_path / "etc/state"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line", ["BOT=xoxb-1", 'export BOT = " xoxb-1 "  # the bot'])
def test_files_saved_on_windows_read_the_same(encoding, line):
    Path("threadhand.toml").write_text(GOOD, encoding=encoding, newline="\r\n")
    Path(".env").write_text(f"{line}\n", encoding=encoding, newline="\r\n")
    settings = load_config(None, {}).settings
    assert (settings.slack.bot_token.get_secret_value(), settings.agents["default"].instructions) == (
        "xoxb-1",
        "Grüße\n🧵",
    )


@pytest.mark.parametrize("pasted", ['"{}"', "'{}'", " {} ", '" {} "\r', "\u201c{}\u201d", "{}\xa0"])
def test_quotes_and_spaces_around_a_token_are_no_part_of_it(pasted):
    token, port = pasted.format("xoxb-1"), pasted.format(9000)
    from_env = load_config(None, {"SLACK_BOT_TOKEN": token, "SLACK_APP_TOKEN": "xapp-1", "THREADHAND_PORT": port})
    assert from_env.settings.http.port == 9000
    for config in (from_env, loaded(GOOD, BOT=token), loaded(GOOD.replace('"${BOT}"', json.dumps(token)))):
        assert config.settings.slack.bot_token.get_secret_value() == "xoxb-1"


def test_quotes_that_belong_to_a_value_stay():
    Path(".env").write_text("""A='"a"'\n""")
    env = load_config(None, {"B": '"b" or "c"', "C": """'"c"'""", "D": 'd"'}).env
    assert env == {"A": '"a"', "B": '"b" or "c"', "C": '"c"', "D": 'd"'}


def test_a_container_sets_the_address_and_the_data_folder_where_the_config_does_not(tmp_path):
    env = {"THREADHAND_HOST": "0.0.0.0", "THREADHAND_PORT": "8780", "THREADHAND_DATA_DIR": "/volume"}
    for config in (load_config(None, env), loaded("[http]\nport = 9000", **env)):
        assert (config.settings.http.host, config.data_dir) == ("0.0.0.0", Path("/volume"))
    config = loaded('data_dir = "own"\n[http]\nhost = "::1"', **env)
    assert (config.settings.http.host, config.data_dir) == ("::1", tmp_path / "own")


def test_the_environment_outranks_dotenv_and_the_file_outranks_both():
    Path(".env").write_text("BOT=xoxb-dotenv\nTHREADHAND_USERS=slack:U1, matrix:@a:b\n")
    settings = loaded(GOOD, BOT="xoxb-env", SLACK_BOT_TOKEN="xoxb-other").settings
    assert (settings.slack.bot_token.get_secret_value(), settings.access.users) == (
        "xoxb-env",
        ("slack:U1", "matrix:@a:b"),
    )


def test_naming_admins_in_the_file_does_not_drop_the_users_of_the_environment():
    access = loaded('[access]\nadmins = ["slack:U2"]', THREADHAND_USERS="slack:U1").settings.access
    assert (access.users, access.admins) == (("slack:U1",), ("slack:U2",))


def test_secrets_are_blanked_in_our_log_and_the_libraries(capsys, monkeypatch):
    config = loaded(
        GOOD + '[mcp.a]\nurl = "http://x"\nheaders = {Authorization = "Bearer mcp-token"}', BOT="xoxb-secret"
    )
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.configure(config.secrets)
    structlog.get_logger().warning("ours", cause="bad token xoxb-secret")
    logging.getLogger("slack_sdk").error("theirs", exc_info=ValueError("mcp-token"))
    structlog.reset_defaults()
    logged = capsys.readouterr().err
    assert logged.count("[secret]") == 2 and "xoxb-secret" not in logged and "mcp-token" not in logged


EXAMPLES = [example for page in PAGES.values() for example in blocks(page, "toml")]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.split()[0])
def test_every_example_in_the_docs_loads(example):
    assert loaded(example, **{name: name for name in re.findall(r"\$\{(\w+)\}", example)}).settings.model_fields_set
