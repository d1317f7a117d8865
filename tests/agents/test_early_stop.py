"""Hanging up on a model that writes on past its code, through real litellm."""

import contextlib
import threading

import pytest

from codeact import Budget, CodeAct
from codeact.models.early_stop import StreamWatch
from tests.support.model_server import python
from tests.support.providers import Anthropic, Fail, Gemini, Ollama, OpenAI, OpenRouter, Say
from tests.support.providers.base import sse
from tests.support.web import Handler

pytestmark = pytest.mark.any_executor

INVENTION = "\nThe output is 4681. " * 20 + python("final_answer(4681)")
FIRST = python("x = 6") + INVENTION
LAST = python("final_answer(x * 7)") + INVENTION


def run(server, executor, **options):
    events = list(CodeAct("-> n", lm=server.lm(), executor=executor, **options).stream())
    return events[-1].prediction, events


def streamed(server):
    return [bool(body.get("stream")) for body in server.sent]


@pytest.mark.parametrize("provider", [OpenAI, Gemini, Ollama])
def test_a_model_that_has_run_on_is_stopped_after_its_block(executor, provider):
    with provider([FIRST, LAST]) as server:
        prediction, events = run(server, executor)
    first, last = (event for event in events if event.kind == "model")
    assert prediction.n == 42
    assert "4681" in first.reply and "4681" not in last.reply
    assert (prediction.usage.estimated_calls, prediction.usage.abandoned_calls) == (1, 0)
    assert last.usage.prompt_tokens > 100 and last.usage.cost is not None
    assert "delta" not in [event.kind for event in events]


class Endless(Handler):
    """Streams a block, and then writes until the client hangs up, for 20 seconds at most."""

    def do_POST(self):
        if not self.server.sent:
            return super().do_POST()
        self.read_body()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with contextlib.suppress(OSError):
            for piece in [python("final_answer(x * 7)"), *["\nAnd so on."] * 2000]:
                delta = {"choices": [{"index": 0, "delta": {"content": piece}}]}
                self.wfile.write(sse(delta).encode())
                self.server.has_hung_up.wait(0.01)
            return None
        return self.server.has_hung_up.set()


def test_the_server_sees_the_connection_close(executor):
    with OpenAI([FIRST]) as server:
        server.RequestHandlerClass = Endless
        server.has_hung_up = threading.Event()
        assert run(server, executor)[0].n == 42
        assert server.has_hung_up.wait(10)


def test_a_fence_in_a_string_does_not_stop_it(executor):
    code = 'text = """\n```sh\nls\n```\nwords after the fence\n"""\nfinal_answer(text)'
    with OpenAI([FIRST, python(code) + INVENTION]) as server:
        prediction, _ = run(server, executor)
    assert prediction.n.endswith("the fence\n") and prediction.usage.estimated_calls == 1


@pytest.mark.parametrize(
    ("provider", "first", "options"),
    [
        pytest.param(OpenAI, python("x = 6") + "\nThat sets x.", {}, id="it does not run on"),
        pytest.param(OpenAI, "A draft.</think>" + FIRST, {}, id="it reasons in its text"),
        pytest.param(Anthropic, FIRST, {}, id="it reasons apart"),
        pytest.param(OpenAI, FIRST, {"budget": Budget(cost=1)}, id="the cost must be exact"),
        pytest.param(OpenRouter, FIRST, {}, id="only the server knows the cost"),
    ],
)
def test_otherwise_replies_come_whole(executor, provider, first, options):
    with provider([first, LAST]) as server:
        prediction, _ = run(server, executor, **options)
    assert (prediction.n, prediction.usage.estimated_calls) == (42, 0)
    assert streamed(server) == [False, False]


@pytest.mark.parametrize(
    ("failure", "streams_again"),
    [
        (Fail(400, {"error": {"message": "stream is not supported"}}), False),
        (Fail(422, {"error": {"message": "Unknown field"}}), False),
        (Say("." * 99, end="broken"), True),
    ],
)
def test_a_stream_that_fails_is_asked_for_whole(executor, failure, streams_again):
    with OpenAI([FIRST, failure, FIRST, LAST]) as server:
        assert run(server, executor)[0].n == 42
    assert streamed(server) == [False, True, False, streams_again]


@pytest.mark.parametrize(("has_finished_a_reply", "answer"), [(True, 41), (False, 42)])
def test_a_block_before_the_token_limit_runs_unless_it_may_be_a_draft(
    executor, has_finished_a_reply, answer
):
    script = [python("pass")] if has_finished_a_reply else []
    script += [
        Say(python("final_answer(41)") + INVENTION, end="length"),
        python("final_answer(42)"),
    ]
    with OpenAI(script) as server:
        assert run(server, executor)[0].n == answer


def test_a_block_full_of_fences_is_not_read_again_for_each_piece():
    """In quadratic time, it would outlast the suite's timeout."""
    watch = StreamWatch()
    pieces = ['```python\ns = """', *["```\n'x'\n"] * 50_000]
    assert not any(map(watch.is_past_its_code, pieces))
