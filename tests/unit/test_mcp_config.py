"""The mcpServers file, and the flags that choose what to ask about."""

import json
from argparse import Namespace

import pytest

from codeact import ConfigError, Tool
from codeact.cli.host_tools import gated
from codeact.cli.mcp_config import load_servers


def load(tmp_path, document, encoding="utf-8"):
    text = document if isinstance(document, str) else json.dumps({"mcpServers": document}, indent=1)
    (tmp_path / "mcp.json").write_text(text, encoding, newline="\r\n")
    return load_servers(str(tmp_path / "mcp.json"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_clients_write_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("TOKEN", "t")
    local, remote = load(
        tmp_path,
        {
            "local": {"Command": "my server", "args": ["-p", 80], "cwd": "x", "icon": "?"},
            "remote": {
                "type": "streamable-http",
                "serverUrl": "https://a.test",
                "headers": {"K": "${env:TOKEN}"},
            },
            "off": {"command": "${NOT_SET}", "disabled": True},
            "us": {"command": "codeact", "args": ["mcp", f"--mcp-config={tmp_path}/mcp.json"]},
        },
        encoding,
    )
    assert (local.address, local.options["cwd"]) == (["my server", "-p", "80"], tmp_path / "x")
    assert (remote.address, remote.options["headers"]) == ("https://a.test", {"K": "t"})


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ("{'mcpServers': {}}", "straight double quotes"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "must be an object"),
        ({}, "lists no servers"),
        ('{"servers": {"a": {"command": "x"}, "a": {}}}', "'a' is given twice"),
        ({"a": {"args": []}}, "a needs either a command or a url"),
        ({"a": {"command": "x", "args": "y"}}, "args of a must be a list"),
        ({"a": {"command": "x", "env": {"K": "${NOT_SET}"}}}, "NOT_SET.*not set"),
        ({"a": {"url": "rm -r x"}}, "must begin with http"),
        ({"a": {"url": "http://a.test", "type": "sse"}}, "Use stdio or http"),
    ],
)
def test_a_wrong_file(tmp_path, document, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, document)


def test_comments_and_trailing_commas(tmp_path):
    text = '{ // mine\r\n "servers": {"a": {"url": "http://a.test//b", /* c */},},\n} // end'
    assert [entry.address for entry in load(tmp_path, text)] == ["http://a.test//b"]


def test_what_is_asked_about():
    def asked(*words):
        flags = Namespace(ask=list(words), approve_timeout=None)
        tools = gated([Tool(abs), Tool(min), Tool(max)], flags, print)
        return [tool.name for tool in tools if tool._limits.approve]

    assert (asked(), asked("none"), asked("m*"), len(asked("all"))) == ([], [], ["min", "max"], 3)
    for words, message in ((["mux"], "Did you mean 'max'"), (["none", "abs"], "Drop one")):
        with pytest.raises(ConfigError, match=message):
            asked(*words)
