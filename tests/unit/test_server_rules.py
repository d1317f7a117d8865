"""The server's decisions that need no sandbox."""

import base64
import json
from pathlib import Path

import pytest
import yaml

from codeact import ConfigError, Policy, Remote
from codeact.cli import main
from codeact.server import eviction
from codeact.server.json_pieces import json_pieces
from codeact.server.run_code.request import read_order
from codeact.server.settings import CORES, Settings
from codeact.server.tokens import token_in
from codeact_harness.executors.remote.address import Address
from codeact_harness.remote_protocol import Version

SAMPLE = Path(__file__).parents[1] / "agents" / "stored" / "server-settings-v1.toml"
(OPERATOR,) = Settings().all_tenants("token", Policy(), linux=True)


def tenants_of(path, policy=None):
    return Settings.load(str(path)).all_tenants("operators", policy or Policy(), linux=True)


@pytest.mark.parametrize(
    "save", [bytes, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")]
)
def test_version_1_of_the_settings(tmp_path, monkeypatch, save):
    monkeypatch.setenv("RESEARCH_TOKEN", "from-a-variable\n")
    (path := tmp_path / "settings.toml").write_bytes(save(SAMPLE.read_bytes()))
    settings = Settings.load(str(path))
    assert (settings.max_wait, settings.max_body, settings.concurrency) == (20, 8 << 20, 6)
    assert (settings.headroom, settings.heartbeat) == (0.2, 10)
    assert (settings.client_timeout, settings.drain_timeout) == (5, 120)
    assert settings.languages["rust"].as_language().compile == ("rustc", "-O", "main.rs")

    operator, research, web = tenants_of(path, Policy(disk="1g"))
    assert [one.token for one in (research, web)] == ["from-a-variable", "written-in-the-file"]
    assert [one.max_sandboxes for one in (operator, research, web)] == [50, 200, 50]
    assert [one.max_queue for one in (operator, research, web)] == [100, 500, 100]
    assert [one.ceiling.memory >> 30 for one in (operator, research, web)] == [2, 8, 2]
    assert research.ceiling.disk == 1 << 30
    assert research.ceiling.read_paths == {"/data": tmp_path / "data"}
    assert "from-a-variable" not in repr(settings) + repr(research)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("version = 2", "Upgrade codeact"),
        ("max_wiat = 1", "Did you mean 'max_wait'"),
        ("max_body = 'much'", "max_body: 'much' is not a size"),
        ("headroom = 10", "between 0.01 and 0.9"),
        ("[tenants.a]\nmax_queue = 1", "tenants.a.token: it is missing"),
        ("[tenants.a]\ntoken = 'a secret'", "without spaces"),
        ("[tenants.a]\ntoken = '${NOT_SET_ANYWHERE}'", "NOT_SET_ANYWHERE is not set"),
        ("[tenants]\na = 'secret'", "tenants.a: must be a table"),
        ("[tenants.a]\ntoken = 'operators'", "operator and a have one token"),
        ("[tenants.operator]\ntoken = 'secret'", "cannot be called 'operator'"),
        ("[tenants.a]\ntoken = 'secret'\npolicy.memroy = 1", "Did you mean 'memory'"),
        ("[tenants.a]\ntoken = 'secret'\npolicy.env.A = 'secret'", "would give guests a token"),
        ("[tenants.a]\ntoken = 'secret'\npolicy.write_paths.a = '.'", "Drop write_paths"),
        ("[languages.a]\nfile = '../a'\nrun = ['a']", "file must be a name"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, problem):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(ConfigError, match=problem) as raised:
        tenants_of(tmp_path / "settings.toml")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("header", "token"),
    [
        ("Bearer abc", "abc"),
        ("bearer  abc ", "abc"),
        ("Basic " + base64.b64encode(b"name:a:bc").decode(), "a:bc"),
        ("Basic " + base64.b64encode(b"abc:").decode(), "abc"),
        ("Basic \xff", ""),
        ("abc", ""),
    ],
)
def test_where_a_token_is_found(header, token):
    assert token_in(header) == token


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTPS://name:a%2Fb@Host/prefix/", ("host", 443, "/prefix", "a/b")),
        (" http://abc@[::1]:9\n", ("::1", 9, "", "abc")),
        (None, ("127.0.0.1", 8700, "", "from-the-variable")),
    ],
)
def test_a_servers_address(url, expected, monkeypatch):
    monkeypatch.delenv("CODEACT_URL", raising=False)
    monkeypatch.setenv("CODEACT_TOKEN", "from-the-variable")
    address = Address.read(url, None)
    assert (address.host, address.port, address.path, address.token) == expected
    assert "@" not in address.url


@pytest.mark.parametrize(
    "url", ["host:8700", "ftp://a:secret@host", "http://a:secret@host:port", "http://h?t=secret", 7]
)
def test_a_wrong_url_is_not_quoted(url):
    with pytest.raises(ConfigError, match="CODEACT_URL") as raised:
        Remote(url, token="a")
    assert "secret" not in str(raised.value)


def test_a_missing_or_broken_token(monkeypatch):
    monkeypatch.delenv("CODEACT_TOKEN", raising=False)
    with pytest.raises(ConfigError, match="CODEACT_TOKEN"):
        Remote()
    with pytest.raises(ConfigError, match="without spaces"):
        Remote(token="a\r\nHost: b")


@pytest.mark.parametrize(
    ("client", "remedy"),
    [
        ("1.9 10.1 same", None),
        ("1.9 10.1 other", "on the client"),
        ("1.10 9.7 other", "on the client"),
        ("1.10 10.2 same", "on the server"),
        ("1.11 10.1 other", "on the server"),
        ("1.10 10.1 other", "different commits"),
    ],
)
def test_which_side_is_to_be_upgraded(client, remedy):
    mismatch = Version.parse("1.10 10.1 same").mismatch(Version.parse(client))
    assert remedy in mismatch if remedy else mismatch is None


USES = {"a": {"a1": 30, "a2": 40, "a3": 20}, "b": {"b1": 60}, "c": {"c1": 0}}


@pytest.mark.parametrize(
    ("shortfall", "victims"),
    [(1, ["a2"]), (41, ["a2", "b1"]), (101, ["a2", "b1", "a1"]), (151, [])],
)
def test_who_is_evicted(shortfall, victims):
    assert eviction.to_free(USES, shortfall) == victims


@pytest.mark.parametrize(
    ("waiting", "victims"), [({"c"}, ["a2"]), ({"new"}, ["a2"]), ({"b"}, []), ({"a"}, [])]
)
def test_who_gives_way_to_a_tenant_that_waits(waiting, victims):
    assert eviction.for_fairness(USES, waiting, spare=0) == victims


def order_of(cpus=1, concurrency=CORES, **fields):
    body = json.dumps({"code": "", "language": "python", **fields}).encode()
    ceiling = OPERATOR.ceiling.model_copy(update={"cpus": cpus})
    return read_order(body, ceiling, Settings(concurrency=concurrency))


@pytest.mark.parametrize(
    ("machine", "max_wait"),
    [({}, 18), ({"concurrency": 2 * CORES}, 8), ({"cpus": 0.5}, 8), ({"concurrency": 999}, 5)],
)
def test_a_program_waits_only_while_it_could_still_be_answered_in_time(machine, max_wait):
    order = order_of(**machine)
    assert (order.patience, order.max_wait) == (29, max_wait)


def test_json_comes_in_small_pieces():
    text = '\0😀"' * 100_000
    value = {"a": {"text": text.encode() + b"\xff", "b": None}, "c": b""}
    pieces, are_last = zip(*json_pieces(value), strict=True)
    assert are_last[-1] and not any(are_last[:-1])
    assert json.loads(b"".join(pieces)) == {"a": {"text": f"{text}\ufffd", "b": None}, "c": ""}
    assert max(map(len, pieces)) < 500_000


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"code": None}, "'code'"),
        ({"code": "#" * (2 << 20)}, "code is larger"),
        ({"language": "pyhton"}, "Did you mean 'python'"),
        ({"run_timeout": 0}, "run_timeout"),
        ({"run_timeout": float("nan")}, "run_timeout"),
        ({"language": "cpp", "compile_timeout": 301}, "compile_timeout is 301 s"),
        ({"memory_limit_MB": 8}, "at least 16"),
        ({"memory_limit_MB": 10**400}, "at most 1920"),
        ({"files": {"a": "not base64!"}}, "base64"),
        ({"files": {"./solution.py": ""}}, "where the code is saved"),
        ({"fetch_files": ["a\0"]}, "not a path"),
        ({"files": {"solution.py/a": ""}}, "where the code is saved"),
        ({"cpus": 0.1}, "cpus is 0.1"),
        ({"args": ["-x"]}, "args"),
        ({"other": [[]] * 100_000}, "too many values"),
        ({"other": ["a"] * 5000}, "too many values"),
    ],
)
def test_a_wrong_request_is_refused_by_its_field(fields, problem):
    with pytest.raises(ConfigError, match=problem):
        order_of(**fields)


def test_quotes_within_text_are_no_values():
    assert order_of(stdin='"\\' * 100_000, unknown=1).run.trial.stdin == b'"\\' * 100_000


@pytest.mark.parametrize(("flags", "scheme"), [([], "HTTPS"), (["--behind-proxy"], "HTTP")])
def test_the_servers_manifests(capsys, flags, scheme):
    image = 'odd: "name"\n#'
    assert main(["manifests", "--server", image, "--image", "guest:1", *flags]) == 0
    objects = {one["kind"]: one for one in yaml.safe_load_all(capsys.readouterr().out)}
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == image and "--image=guest:1" in container["args"]
    assert ("--behind-proxy" in container["args"]) == bool(flags)
    assert container["readinessProbe"]["httpGet"]["scheme"] == scheme and "Service" in objects
