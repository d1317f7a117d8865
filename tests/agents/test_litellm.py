"""The whole path: real litellm, a server on loopback, a real guest."""

import asyncio
import contextlib
import os
import socket
import socketserver
import subprocess
import sys
import threading
import traceback

import pytest

from codeact import LM, Budget, CodeAct, ModelError, NoAnswerError, Predict
from codeact_harness.common import CancelScope, block_on
from tests.support.model_server import KEY, ModelServer, calling, python
from tests.support.web import Site

HELLO = [{"role": "user", "content": "hello"}]


def ask(lm):
    return block_on(lm.complete(HELLO, (), CancelScope()))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_run_survives_a_429_a_500_and_a_reply_cut_short(executor, asynchronous):
    script = [
        429,
        {"content": "```python\nfinal_answer(1)", "finish_reason": "length"},
        500,
        {"content": None},
        "<think>hm</think>```python\nx = 6 * 7",
        python("final_answer(x)"),
    ]
    with ModelServer(script) as server:
        agent = CodeAct(lm=LM("openai/gpt-4o-mini", **server.options), executor=executor)
        prediction = asyncio.run(agent.acall(question="?")) if asynchronous else agent(question="?")

    assert (prediction.answer, len(server.requests)) == (42, 6)
    assert b"cut off" in server.requests[2].body
    assert [entry.code for entry in prediction.history] == ["", "", "x = 6 * 7", "final_answer(x)"]
    usage = prediction.usage
    assert (usage.calls, usage.prompt_tokens, usage.total_tokens) == (4, 400, 440)
    assert usage.cost > 0


def test_code_in_a_native_call_runs(executor):
    with ModelServer([calling(("python", '{"code": "final_answer(6 * 7)"}'))]) as server:
        agent = CodeAct(lm=LM("openai/gpt-4o-mini", **server.options), executor=executor)
        assert agent(question="?").answer == 42


def test_an_unknown_price_is_none():
    with ModelServer(["hi"]) as server:
        assert ask(LM("openai/home-made", **server.options)).usage.cost is None


def test_a_wrong_key_is_not_retried_and_not_shown():
    key = "sk-wrong-key-value"
    with (
        ModelServer([]) as server,
        pytest.raises(ModelError, match="key is missing or was") as raised,
    ):
        ask(LM("openai/x", **{**server.options, "api_key": key}))
    assert len(server.requests) == 1
    assert key not in "".join(traceback.format_exception(raised.value))


def test_no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer([]) as server, pytest.raises(ModelError, match="OPENAI_API_KEY"):
        ask(LM("openai/x", api_base=server.options["api_base"]))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([429, 429], "after 2 tries. It is rate-limited"),
        ([404], "Check the model's name"),
        ([{"content": "late", "delay": 2}], "did not answer in time"),
    ],
)
def test_retries_are_bounded(script, message):
    with ModelServer(script) as server, pytest.raises(ModelError, match=message):
        ask(LM("openai/x", max_retries=1, timeout=1 if "time" in message else 60, **server.options))
    assert len(server.requests) == len(script)


class Dripping(socketserver.StreamRequestHandler):
    """Answers each read in time, and never finishes. It gives up after 10 s."""

    def handle(self):
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n")
            for _ in range(100):
                if self.server.is_over.wait(0.1):
                    return
                self.wfile.write(b" ")
            self.server.is_over.set()


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(("timeout", "seconds"), [(0.5, None), (120, 0.5)])
def test_a_server_that_drips(asynchronous, timeout, seconds):
    LM("openai/x").sees()  # litellm's import is not what is timed
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Dripping) as server:
        server.is_over = threading.Event()
        threading.Thread(target=server.handle_request, daemon=True).start()
        base = f"http://127.0.0.1:{server.server_address[1]}"
        lm = LM("openai/x", timeout=timeout, api_base=base, api_key=KEY)
        agent = Predict("-> a", lm=lm, budget=Budget(time=seconds))
        with pytest.raises(NoAnswerError if seconds else ModelError, match="did not"):
            asyncio.run(agent.acall()) if asynchronous else agent()
        assert not server.is_over.is_set()
        server.is_over.set()


@pytest.mark.parametrize(("timeout", "seconds"), [(20, None), (120, 1)])
def test_a_retry_after_that_is_longer_than_the_time_left(timeout, seconds):
    LM("openai/x").sees()
    with Site(lambda _: (429, {"Retry-After": 30}, b"{}")) as server:
        lm = LM("openai/x", timeout=timeout, api_base=server.url, api_key=KEY)
        with pytest.raises(NoAnswerError if seconds else ModelError, match=r"budget|rate-limited"):
            Predict("-> a", lm=lm, budget=Budget(time=seconds))()
    assert len(server.requests) <= 1


def test_a_server_that_is_down():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        base = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ModelError, match="server is up"):
            ask(LM("openai/x", api_base=base, api_key=KEY, max_retries=0))


@pytest.mark.parametrize("scripted", [True, False])
@pytest.mark.long
def test_the_demo_says_which_model_it_uses(scripted):
    with ModelServer([python("final_answer('east', usd_rate('EUR'))")]) as server:
        real = {"CODEACT_MODEL": "openai/x", "OPENAI_API_KEY": KEY}
        env = {
            **os.environ,
            "OPENAI_BASE_URL": server.options["api_base"],
            **({} if scripted else real),
        }
        output = subprocess.check_output([sys.executable, "examples/demo.py"], env=env, text=True)
    assert output.startswith("Model: scripted" if scripted else "Model: openai/x")
    assert output.endswith("Answer: south, $1,456.00\n" if scripted else "Answer: east, $1.10\n")


@pytest.mark.container
@pytest.mark.parametrize(
    ("name", "sees"), [("openai/gpt-4o-mini", True), ("openai/home-made", False)]
)
def test_a_model_that_can_see_is_shown_the_images(executor, name, sees):
    script = [python("from PIL import Image; Image.new('RGB', (2, 2))"), python("final_answer(1)")]
    with ModelServer(script) as server:
        CodeAct(lm=LM(name, **server.options), executor=executor)(question="?")
    assert b"1 image kept" in server.requests[1].body
    assert (b"data:image/png;base64,iVBOR" in server.requests[1].body) == sees
