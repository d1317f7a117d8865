import json

import pytest

from codeact import ConfigError, Policy, ScriptTool, Vault
from codeact.cli import main, options

pytestmark = pytest.mark.any_executor

FILE = """
name = "greet"
description = "Say hello."
script = "greet.py"
vault = "vault"

[parameters]
who = { type = "string" }

[policy]
Timeout = "20s"
"""
SCRIPT = """import sys
print(open('/data/word').read(), _args['who'])
print('é', file=sys.stderr)
sys.exit(_args['who'] == 'x' and 3 or 0)"""


def test_each_call_gets_its_arguments_as_data_and_a_new_sandbox(executor):
    code = "import os; print(_args, os.path.exists('mark')); open('mark', 'w')"
    parameters = {"text": {"type": "string"}, "n": {"type": "integer", "default": 2}}
    made = ScriptTool("show", "Show.", parameters, code, executor=executor)
    text = '"""\'); 1/0 #'
    assert made(text) == made(text=text) == f"{ {'n': 2, 'text': text} } False"
    with pytest.raises(ValueError, match="not of type 'integer'"):
        made(text, n="2")


def test_a_script_reads_the_vault_and_cannot_write_it(executor, tmp_path):
    vault = Vault(tmp_path)
    code = (
        "print(open('/data/a').read())\ntry: open('/data/a', 'w').write('x')\nexcept OSError: pass"
    )
    made = ScriptTool("read", "Read.", {"type": "object"}, code, vault=vault, executor=executor)
    for text in ("one", "two"):
        vault.write("a", text)
        assert made() == text == (tmp_path / "a").read_text()


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        ("1/0", RuntimeError, r'(?s)exited with 1.*File "f", line 1.*ZeroDivisionError'),
        ("while 1: pass", TimeoutError, "exited with 124"),
        ("print('x' * 2000)", ValueError, "more than max_output"),
    ],
)
def test_a_failure(executor, code, kind, message):
    policy = Policy(timeout=1, max_output=1000)
    with pytest.raises(kind, match=message):
        ScriptTool("f", "Fail.", None, code, executor=executor, policy=policy)()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command(executor, tmp_path, monkeypatch, capsys, encoding):
    monkeypatch.setattr(options, "executor_from", lambda _: executor)
    for name, text in (("tool.toml", FILE), ("greet.py", SCRIPT)):
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    Vault(tmp_path / "vault").write("word", "Hello")
    command = ["tool", "test", str(tmp_path / "tool.toml"), "--args"]
    assert main([*command, '{"who": "x"}']) == 3
    assert capsys.readouterr().out == "exit code: 3\nstdout:\n  > Hello x\nstderr:\n  > é\n"
    assert main([*command, '{"who": "you"}', "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["stdout"] == "Hello you\n"
    assert main([*command, '{"who": 1}']) == 2 and "'string'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("description", "descripton", "Did you mean 'description'"),
        ("Timeout", "timeot", "Did you mean 'timeout'"),
        ('"string"', '"text"', "not valid JSON Schema"),
        ("type =", "Type =", "Did you mean 'type'"),
        ('{ type = "string" }', '"string"', "must map names to JSON Schemas"),
        ('script = "greet.py"', "", "either `code` or `script`"),
        ("greet.py", "absent.py", "absent.py: No such file"),
        ('name = "greet"', "version = 2", "Upgrade codeact"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, message):
    (tmp_path / "greet.py").write_text(SCRIPT)
    (tmp_path / "tool.toml").write_text(FILE.replace(old, new))
    with pytest.raises(ConfigError, match=message):
        ScriptTool.load(tmp_path / "tool.toml")
