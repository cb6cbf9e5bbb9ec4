"""A sandbox's network. Every connection goes to a loopback server that the test has started."""

import os
import secrets
import socket

import pytest
from aiohttp import web

from tests.support import shells
from tests.support.fakes.serving import serving
from tests.support.real.bot import model_config
from tests.support.shells import SANDBOXES, run

backend, config, container = shells.backend, shells.config, shells.container

CURL = "curl --silent --show-error --fail-with-body"
BY_PROXY = f"{CURL} --noproxy ''"


@pytest.fixture
async def servers():
    """Two servers' addresses, and the requests that the second has had. The first can redirect to the second."""
    seen = []

    async def first(request):
        if request.path == "/away":
            raise web.HTTPFound(other)
        return web.Response(text=f"first got {request.path_qs} {len(await request.read())}\n")

    async def second(request):
        seen.append(request.path)
        return web.Response(text="second\n")

    async with serving([web.route("*", "/{path:.*}", first)]) as one, serving([web.get("/", second)]) as other:
        yield one.removeprefix("http://"), other.removeprefix("http://"), seen


@SANDBOXES
async def test_of_the_machines_servers_only_the_listed_one_is_reached(start, use, config, servers):
    listed, other, seen = servers
    port = other.partition(":")[2]
    app = await start(**config(network=True, allow_hosts=[listed]))
    upload = f"head -c 300000 /dev/zero | {BY_PROXY} --data-binary @- {listed}/b?c"
    reached = await use(app, run(f"{CURL} {listed}/a"), run(upload), run(f"{BY_PROXY} --proxytunnel {listed}/d"))
    assert reached == ["first got /a 0\n", "first got /b?c 300000\n", "first got /d 0\n"]

    targets = (other, f"localhost:{port}", f"--proxytunnel {other}", f"--location {listed}/away")
    *refused, direct = await use(app, *(run(f"{BY_PROXY} {each}") for each in targets), run(f"{CURL} {other}"))
    assert all(f":{port} is a private address" in each for each in refused), refused
    assert direct.startswith("It failed with status 7") and not seen


async def test_allow_hosts_without_the_network_opens_only_those_hosts(start, use, config, servers):
    listed, other, seen = servers
    app = await start(**config(allow_hosts=[listed.replace("127.0.0.1", "localhost")]))
    reached, refused = await use(app, run(f"{CURL} {listed}"), run(f"{BY_PROXY} {other}"))
    assert reached == "first got / 0\n" and f"{other} is not in allow_hosts" in refused and not seen


async def test_a_listed_address_with_no_port_opens_all_of_its_ports(start, use, config, servers):
    app = await start(**config(network=True, allow_hosts=["127.0.0.1"]))
    assert await use(app, *(run(f"{CURL} {each}") for each in servers[:2])) == ["first got / 0\n", "second\n"]


async def test_the_machines_abstract_sockets_are_out_of_reach(start, use, config):
    app, name = await start(**config(network=True)), f"test-{secrets.token_hex(8)}"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0{name}")
        server.listen()
        [result] = await use(app, run(f"{CURL} --noproxy '*' --max-time 5 --abstract-unix-socket {name} localhost"))
    assert result.startswith("It failed with status 7")


async def test_what_is_no_proxy_request_gets_an_answer_and_the_sockets_end_with_the_command(start, use, config):
    app = await start(**config(network=True))
    talk = "exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf 'hello\\r\\n\\r\\n' >&3; head -n 1 <&3"
    assert (await use(app, run(talk)))[0].startswith("HTTP/1.1 400")
    assert not [each for each in os.scandir("/proc/self/fd") if os.path.realpath(each).rpartition("/")[2][:4] == "net:"]


async def test_a_runner_reaches_the_server_that_its_config_names_and_no_other(
    start, slack, model, runner_config, servers
):
    named, other, seen = servers
    app = await start(**model_config(model, runner=runner_config(env={"BASE_URL": f"http://{named}/v1"})))
    await slack.mention(f"sh {CURL} $BASE_URL; {CURL} {other}; {BY_PROXY} {other}")
    await app.idle()
    assert "first got /v1" in slack.finals()[0] and "is a private address" in slack.finals()[0] and not seen
