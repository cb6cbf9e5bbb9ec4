"""What `[tools.NAME]` takes, and what it says about the rest."""

import pytest

from bot.config.base import StartError
from bot.features.custom_tools.feature import CustomToolsFeature
from tests.support.config import load_config

X = 'parameters = {x = "string"}\n'
MAYBE = "parameters = {x = {optional = true}}\n"
MANY = 'parameters = {x = "list"}\n'
URL = 'url = "http://h/"\n'
POST = f'{URL}method = "post"\n'


@pytest.fixture
def load_tool(tmp_path, monkeypatch):
    def load_tool(text):
        (tmp_path / "threadhand.toml").write_text(f'[tools.t]\ndescription = "T."\n{text}')
        return load_config(None, {"TOKEN": "hunter2-{x}", "LINES": "hunter2\nmore"})

    monkeypatch.chdir(tmp_path)
    return load_tool


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ": set either url"),
        (f'{URL}command = ["true"]', ": set either url"),
        (f"{URL}readonly = true", ".readonly: unknown key; did you mean read_only?"),
        (f'{URL}env = {{A = "b"}}', ".env: would have no effect with url"),
        ('command = ["true"]\nmethod = "GET"', ".method: would have no effect with command"),
        ('command = "ls -l"', ".command: must be a list"),
        ('command = ["sleep", 1]', "must be a string; put it in quotes"),
        ('command = ["/no/such/${TOKEN}"]', ".command[1]: there is no such program"),
        ('url = "http://h/{x}"', ".url: there is no parameter x; add it"),
        (f"{X}{URL}", ".parameters.x: lands nowhere; write {x}"),
        (f'{X}url = "http://h/${{TOKEN}}"', ".parameters.x: lands nowhere"),
        (f"{X}{POST}body = {{a = 1}}", ".parameters.x: lands nowhere"),
        (f'{X}url = "http://h/{{ x }}"', ".url: a { is no part of a placeholder like {name}; write {{"),
        *[
            (f'{X}url = "{url}"', ".url: a placeholder can't be in the scheme, host or port")
            for url in ("{x}", "{x}/a", "{x}://h/", "http://{x}.h/", "http://h{x}", "http://h:{x}/", "http://{x}@h/")
        ],
        *[
            (f'url = "{url}"', ".url: must be a URL that begins")
            for url in ("", "h/a", "ftp://h/", "http:///a", "http://h:port/", "http://a b/", "${TOKEN}")
        ],
        ('url = "http://me:${TOKEN}@h/"', ".url: can't hold a user or a password; use headers"),
        (f'{X}url = "http://h/#{{x}}"', ".url: what follows a # is never sent"),
        (f'{X}url = "http://h/?q=%{{x}}%"', ".url: a % would take a value"),
        (f'{X}url = "http://h/?{{x}}=1"', ".url: a placeholder can't name a key"),
        (f'{MAYBE}url = "http://h/{{x}}"', ".url: the path needs exactly one value of {x}"),
        (f'{MAYBE}url = "http://h/?q=mine {{x}}"', ".url: {x} is optional or a list, so it must stand alone"),
        (f'{X}{URL}headers = {{Host = "{{x}}"}}', ".headers.Host: a placeholder can't choose the host"),
        (f'{URL}headers = {{"A b" = "c"}}', ".headers.A b: this is no name for a header"),
        (f'{URL}headers = {{A = "${{LINES}}"}}', ".headers.A: can't hold a line break"),
        (f'{URL}headers = {{Content-Length = "1"}}', ".headers.Content-Length: follows from the body"),
        (f'{X}{POST}headers = {{Content-Type = "text/xml"}}', ".headers.Content-Type: the body is always JSON"),
        (f'{MANY}{URL}headers = {{A = "{{x}}"}}', ".headers.A: {x} is a list"),
        (f"{URL}body = {{a = 1}}", '.body: a GET has none; set method = "POST"'),
        (f'{POST}body = "a=1"', ".body: must be a table or a list"),
        (f"{POST}body = {{a = {{b = 2026-01-01}}}}", ".body.a.b: must be a string"),
        (f'{X}{POST}body = {{"{{x}}" = 1}}', ".body.{x}: a placeholder can't be a key"),
        (f'{MAYBE}{POST}body = {{a = ["{{x}}", 1]}}', ".body.a[1]: {x} may be missing"),
        (f'{URL}parameters = {{x = "str"}}', ".parameters.x.type: must be 'string', 'integer'"),
        (f"{URL}parameters = {{x = 1}}", '.parameters.x: must be a type, as in "string"'),
        (f'{URL}parameters = {{"a b" = "string"}}', ".parameters.a b: a name has up to 64"),
        (f"{URL}parameters = {{x = {{patern = 'a'}}}}", ".parameters.x.patern: unknown key; did you mean pattern?"),
        (f"{URL}parameters = {{x = {{pattern = '('}}}}", ".parameters.x.pattern: this is no regular expression"),
        (f"{URL}parameters = {{x = {{minimum = 1}}}}", ".parameters.x.minimum: would have no effect with the type"),
        (f"{URL}parameters = {{x = {{min_length = 2, max_length = 1}}}}", ".parameters.x.min_length: is above"),
        (f"{URL}parameters = {{x = {{enum = [1]}}}}", ".parameters.x.enum: 1 is not of type 'string'"),
        (f"{URL}parameters = {{x = {{enum = ['a'], default = 'b'}}}}", ".parameters.x.default: 'b' is not one of"),
        (f"{URL}parameters = {{x = {{default = '${{TOKEN}}'}}}}", ".parameters: the model reads this"),
        (f'{X}command = ["./{{x}}"]', ".command[1]: must be the program, with no placeholder"),
        *[
            (f"{X}command = {words.split()}", "a placeholder here would be run as a program or a script; pass it")
            for words in (
                "sh -c {x}",
                "/bin/bash -euo pipefail -c a={x}",
                "python3.11 -W ignore -c {x}",
                "python -m {x}",
                "perl -e 1 -e {x}",
                "node --eval={x}",
                "awk -F , /{x}/",
                "psql db -c {x}",
                "sudo -u ops {x}",
                "env A=1 timeout 5 sed s/{x}//",
                "docker exec web sh -e -c {x}",
            )
        ],
        (f'{X}command = ["ssh", "h", "ls", "{{x}}"]', ".command[4]: the program would run this as part of a script"),
        (f'{X}command = ["ls", "--{{x}}"]', ".command[2]: a value could change this option"),
        (f'{X}command = ["ls"]\nenv = {{LD_PRELOAD = "{{x}}"}}', ".env.LD_PRELOAD: a placeholder here would choose"),
        *[
            (f"{parameters}command = {words.split()}", "the other arguments would change their meaning")
            for parameters in (MAYBE, MANY)
            for words in ("cp {x} b", "head -n {x}", "cp -- -a={x} b")
        ],
        (
            'parameters = {x = {optional = true}, y = "string"}\ncommand = ["ls", "--a={x}:{y}"]',
            ".command[2]: {x} is optional or a list, so it can't be with another",
        ),
    ],
)
def test_a_mistake_is_one_line_with_the_key_and_the_fix_and_no_secret(load_tool, text, message):
    with pytest.raises(StartError) as raised:
        config = load_tool(text)
        CustomToolsFeature().validate(config.settings, config)
    [line] = str(raised.value).removeprefix("threadhand.toml: ").splitlines()
    assert line.startswith("tools.t") and message in line and "hunter2" not in line


@pytest.mark.parametrize(
    "words",
    [
        "sh -c cat sh {x}",
        "bash -e deploy.sh -c {x}",
        "python -u report.py -c {x}",
        "awk -v name={x} /a/",
        "sudo kubectl describe node {x}",
        "systemctl status ssh {x}",
        "env NAME={x} make",
    ],
)
def test_a_value_that_is_only_data_to_an_interpreter_is_no_mistake(load_tool, words):
    template = load_tool(f"{X}command = {words.split()}").settings.tools["t"].template
    assert template.fill({"x": "v"}).arguments == words.format(x="v").split()


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("HTTP://bücher.example:80?q={x}", "http://xn--bcher-kva.example/?q=v"),
        ("http://[::1]:81/a b/ü%2F/{{{x}}}/", "http://[::1]:81/a%20b/%C3%BC%2F/%7Bv%7D/"),
        ("${BASE:-https://h}/{x}?flag&key=${TOKEN}", "https://h/v?flag&key=hunter2-%7Bx%7D"),
    ],
)
def test_a_url_is_sent_as_it_was_meant(load_tool, written, sent):
    assert str(load_tool(f'{X}url = "{written}"').settings.tools["t"].template.fill({"x": "v"}).url) == sent


def test_the_text_that_approval_prompts_hash_stays_the_same_and_holds_no_secret(load_tool):
    url = load_tool(f'{X}url = "http://h/{{x}}?key=${{TOKEN}}"').settings.tools["t"].url
    assert repr(url) == "Template(parts=('http://h/', Placeholder(name='x'), '?key=', Variable(name='TOKEN')))"
