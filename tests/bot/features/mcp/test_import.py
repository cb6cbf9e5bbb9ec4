"""`threadhand mcp import`."""

import json
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bot.cli.main import build_cli
from tests.support.config import load_config

CONFIG, DOTENV = Path("threadhand.toml"), Path(".env")
GIT = {"git": {"command": "uvx", "args": ["mcp-server-git"]}}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(document, *options, file=".mcp.json"):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
    return CliRunner().invoke(build_cli(), ["mcp", "import", file, *options])


def written():
    return tomllib.loads(CONFIG.read_text())["mcp"]


@pytest.mark.parametrize("document", [{"mcpServers": GIT}, {"servers": GIT}, {"mcp": {"servers": GIT}}, GIT])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_layout_and_encoding_is_read(document, encoding):
    assert run(json.dumps(document, indent=2).replace("\n", "\r\n").encode(encoding)).exit_code == 0
    assert written() == GIT
    assert not DOTENV.exists()


def test_comments_and_trailing_commas_are_read():
    run(b'{// ours\n"servers": {/* one */ "a": {"url": "https://a.test/x,}", "type": "sse",},}}')
    assert written() == {"a": {"url": "https://a.test/x,}", "transport": "sse"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_config_keeps_its_bytes_line_ends_and_mode(encoding):
    before = '# Café\r\n[mcp.old]\r\ncommand = "old"'.encode(encoding)
    CONFIG.write_bytes(before)
    CONFIG.chmod(0o640)
    run(GIT)
    after = CONFIG.read_bytes()
    assert after.startswith(before)
    assert "\n" not in after.decode(encoding).replace("\r\n", "")
    assert CONFIG.stat().st_mode & 0o777 == 0o640
    assert list(load_config(CONFIG, {}).settings.mcp) == ["old", "git"]


def test_names_are_mended_and_a_second_import_adds_nothing():
    servers = {name: {"command": "x"} for name in ["my server", "my-server", "a__b", "漢", "x" * 40]}
    assert 'Added "my server" as my-server-2' in run(servers).output
    assert list(load_config(CONFIG, {}).settings.mcp) == ["my-server-2", "my-server", "a_b", "server", "x" * 30]
    again = run(servers).output
    assert again.count("is already there") == 5
    assert "Nothing was changed" in again


def test_what_is_skipped_or_ignored_is_named():
    skipped = {
        "off": {"command": "x", "disabled": True},
        "empty": {},
        "null": None,
        "both": {"command": "x", "url": "https://a.test"},
        "socket": {"url": "ws://a.test"},
        "args": {"command": "x", "args": "a b"},
        "editor": {"command": "${command:pick}", "env": {"TOKEN": "unused"}},
    }
    output = run({"mcpServers": skipped | {"ok": {"command": "x", "autoApprove": []}}}).output
    assert all(f"Skipped {name}: " in output for name in skipped)
    assert 'Ignored its keys: "autoApprove"' in output
    assert list(written()) == ["ok"]
    assert not DOTENV.exists()


def test_variables_are_rewritten_and_the_unset_ones_named(monkeypatch):
    monkeypatch.setenv("ONE", "1")
    env = {"A": "${ONE}", "B": "${env:TWO}", "C": "${THREE:-3}", "TOKEN": "${input:api-key}", "PORT": 80}
    assert "Still unset: MCP_API_KEY, TWO." in run({"a": {"command": "x", "env": env}}).output
    assert written()["a"]["env"] == env | {"B": "${TWO}", "TOKEN": "${MCP_API_KEY}", "PORT": "80"}


@pytest.mark.parametrize("file", ["project/.mcp.json", "project/.vscode/mcp.json"])
def test_paths_start_in_the_project(file):
    project = Path("project").resolve()
    a = {"command": "./bin/a", "args": ["${workspaceFolder}/data"], "cwd": "work"}
    run({"a": a, "b": {"command": "node", "args": ["./b.js"]}}, file=file)
    assert written()["a"] == {"command": f"{project}/bin/a", "args": [f"{project}/data"], "cwd": f"{project}/work"}
    assert written()["b"]["cwd"] == str(project)


def test_secrets_go_to_dotenv_and_reach_the_server_unchanged():
    env = {"SLACK_BOT_TOKEN": "hush1", "PASSWORD": "hush \"'#$x\\\nz", "MAX_TOKENS": "5", "KEY_FILE": "/a/b.pem"}
    args = ["--api-key", "hush2", "--token=hush3", "postgres://me:hush4@db/x", "ghp_hush567890123456", "--port", "1"]
    args += ["--header", "Authorization: Bearer hush8", '{"apiKey": "hush9"}']
    remote = {"url": "https://b.test/mcp?api_key=hush6&v=1", "headers": {"Authorization": "Bearer hush7"}}
    config, dotenv = Path("etc/bot.toml"), Path("etc/.env")
    dotenv.parent.mkdir()
    dotenv.write_text("MCP_A_PASSWORD=another")
    result = run({"a": {"command": "x", "args": args, "env": env}, "b": remote}, "--config", str(config))

    assert "hush" not in result.output + config.read_text()
    assert 'MAX_TOKENS = "5"\nKEY_FILE = "/a/b.pem"' in config.read_text()
    assert dotenv.stat().st_mode & 0o777 == 0o600
    loaded = load_config(config, {})
    a, b = loaded.settings.mcp.values()
    assert (list(a.args), {name: value.get_secret_value() for name, value in a.env.items()}) == (args, env)
    assert (str(b.url), b.headers["Authorization"].get_secret_value()) == (remote["url"], "Bearer hush7")
    assert loaded.env["MCP_A_PASSWORD"] == "another"
    assert "SLACK_BOT_TOKEN" not in loaded.env


@pytest.mark.parametrize(
    ("document", "config", "error"),
    [
        (b'{\n/* a\n*/ "a": hush}', "", ".mcp.json: line 3, column 9: this is not valid JSON"),
        (b"", "", "line 1"),
        (b'{\n"\xe9": 1}', "", "line 2 is not UTF-8"),
        (b"[]", "", "found no servers"),
        (b'{"a": {"command": "x"}, "a": {"command": "y"}}', "", '"a" stands twice'),
        (GIT, "[mcp", "threadhand.toml: this is not valid TOML"),
        ({"a": {"command": "x", "env": {"TOKEN": "hush"}}}, "mcp = {}", "write each server in it as [mcp.NAME]"),
    ],
)
def test_a_bad_file_changes_nothing(document, config, error):
    CONFIG.write_text(config)
    result = run(document)
    assert (result.exit_code, CONFIG.read_text(), DOTENV.exists()) == (2, config, False)
    assert error in result.stderr
    assert "hush" not in result.output
