"""Which hosts a sandbox may connect to. Nothing here opens a connection."""

import pytest
from pydantic import ValidationError

from agent.profiles.runner_settings import RunnerSettings
from agent.sandbox.settings import ShellSettings

PUBLIC = "93.184.215.14"


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "0.0.0.0", "10.0.0.7", "172.16.0.1", "192.168.1.1", "169.254.169.254", "::1", "::ffff:10.0.0.7"],
)
def test_the_network_is_the_public_internet_whatever_name_an_address_has(address):
    hosts = ShellSettings(network=True, allow_hosts=["example.org", "*.example.org"]).host_policy
    assert hosts.may_connect("other.example", PUBLIC, 443)
    assert not any(hosts.may_connect(name, address, 443) for name in (address, "example.org", "a.example.org"))


def test_a_listed_private_address_is_allowed_on_its_port_under_any_name():
    hosts = ShellSettings(network=True, allow_hosts=["10.0.0.7:8443", "192.168.0.0/16", "[fd00::1]:80"]).host_policy
    assert hosts.may_connect("wiki.example.org", "10.0.0.7", 8443) and hosts.may_connect("nas", "192.168.4.4", 22)
    assert hosts.may_connect("fd00::1", "fd00::1", 80)
    assert not hosts.may_connect("10.0.0.7", "10.0.0.7", 22) and not hosts.may_connect("10.0.0.8", "10.0.0.8", 8443)


def test_without_the_network_only_listed_hosts_are_looked_up_and_connected_to():
    hosts = ShellSettings(allow_hosts=["*.example.org:443", "10.0.0.7"]).host_policy
    assert hosts.may_connect("a.example.org", PUBLIC, 443) and hosts.may_connect("10.0.0.7", "10.0.0.7", 1)
    assert not hosts.may_connect("a.example.org", PUBLIC, 80) and not hosts.may_connect(PUBLIC, PUBLIC, 443)
    assert not hosts.may_look_up("secret.other.example", 443) and ShellSettings().host_policy is None


def test_a_runner_may_reach_the_servers_that_its_config_names_on_their_ports_alone():
    env = {"BASE_URL": "http://gpu-box:8000/v1", "OLLAMA_HOST": "0.0.0.0:11434", "KEY": "sk-1"}
    hosts = RunnerSettings(command="x", args=["--url=https://10.0.0.9/v1"], env=env).host_policy
    assert hosts.may_connect("gpu-box", "10.0.0.5", 8000) and hosts.may_connect("10.0.0.9", "10.0.0.9", 443)
    assert hosts.may_connect("localhost", "127.0.0.1", 11434)
    assert not hosts.may_connect("gpu-box", "10.0.0.5", 22) and not hosts.may_connect("other", "10.0.0.5", 8000)
    assert RunnerSettings(command="x", env=env, network=False).host_policy is None


@pytest.mark.parametrize("host", ["", "*", "https://example.org", "a b", "example.org:0", "10.0.0.256", "a*.org"])
def test_a_malformed_host_is_named(host):
    with pytest.raises(ValidationError, match="names no host"):
        ShellSettings(allow_hosts=[host])
