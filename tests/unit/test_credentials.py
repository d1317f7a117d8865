import base64
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact import Policy, PolicyError
from codeact_harness.common import block_on
from codeact_harness.policy.addresses import Target
from codeact_harness.policy.credentials import Credentials

TOKEN = "tok/en+canary-canary"


def credentials(value=f"Bearer {TOKEN}", key="api.test"):
    policy = Policy(
        allow_hosts=["api.test", "api.test:81"], credentials={key: {"Authorization": value}}
    )
    return policy, Credentials(policy.credentials)


def test_values_are_not_shown():
    policy, _ = credentials()
    for shown in (repr(policy), str(policy), policy.model_dump_json(), str(policy.model_dump())):
        assert "canary" not in shown
    assert policy.model_copy(update={"timeout": 1}).credentials == policy.credentials


@pytest.mark.parametrize(
    ("given_credentials", "reason"),
    [
        ({"other.test": {"A": TOKEN}}, "add it to allow_hosts"),
        ({"api.test:81": {"A": TOKEN}}, "add it to allow_hosts"),
        ({"*.api.test": {"A": TOKEN}}, "many hosts"),
        ({"api.test": TOKEN}, "write {"),
        ({"api.test": {f"Authorization: {TOKEN}": ""}}, "name is invalid"),
        ({"api.test": {"A": f"{TOKEN}\r\nB: c"}}, "one line"),
        ({"api.test": {"A": None}}, "write {"),
        ({"api.test": {"Host": TOKEN}}, "belongs to the connection"),
        ({"api.test": {"A": TOKEN}, "API.test.": {"A": TOKEN}}, "given twice"),
    ],
)
def test_a_mistake_is_named_without_the_value(given_credentials, reason):
    with pytest.raises(PolicyError) as raised:
        Policy(allow_hosts=["api.test", "*.api.test"], credentials=given_credentials)
    assert reason in str(raised.value)
    assert "canary" not in "".join(traceback.format_exception(raised.value))


def test_a_port_narrows_the_match_and_a_stray_newline_is_dropped():
    _, narrow = credentials(f"{TOKEN}\r\n", "api.test:81")
    assert narrow.headers_for(Target("api.test", 81)) == [(b"Authorization", TOKEN.encode())]
    assert narrow.headers_for(Target("api.test", 443)) == []
    assert narrow.headers_for(Target("x.api.test", 81)) == []


@pytest.mark.parametrize(
    "echo",
    [
        TOKEN,
        "tok\\/en+canary-canary",
        "tok%2Fen%2Bcanary-canary",
        base64.b64encode(TOKEN.encode()).decode().rstrip("="),
    ],
)
def test_common_echoes_are_masked(echo):
    assert credentials()[1].mask(f"<{echo}>".encode()) == b"<" + b"*" * len(echo) + b">"


def test_the_password_inside_basic_is_masked():
    _, basic = credentials("Basic " + base64.b64encode(b"ada:hunter2").decode())
    assert basic.mask(b"password hunter2") == b"password *******"


def masked_pieces(pieces):
    async def source():
        for piece in pieces:
            yield piece

    async def collect():
        return [piece async for piece in credentials()[1].mask_stream(source())]

    return block_on(collect())


@given(
    st.lists(st.sampled_from([TOKEN, "tok", "Bearer ", "x", "canary"])).map("".join),
    st.integers(1, 30),
)
def test_no_split_lets_the_secret_through(text, size):
    pieces = (text[start : start + size].encode() for start in range(0, len(text), size))
    masked = b"".join(masked_pieces(pieces))
    assert TOKEN.encode() not in masked and len(masked) == len(text)
    assert TOKEN in text or masked == text.encode()


def test_an_event_stream_is_not_held_back():
    assert masked_pieces([b"data: 1\n\n", b"more"])[0] == b"data: 1\n\n"
