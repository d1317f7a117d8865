"""Artifacts, live output, interrupt and reset."""

import asyncio
import threading
from html.parser import HTMLParser

import pytest

from codeact import ConfigError
from tests.support.executors import exists, identify

PNG = b"\x89PNG"
RICH = "class Rich:\n  def __init__(s, html): s.html = html\n  def _repr_html_(s): return s.html\n"


@pytest.mark.container
@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("plt.bar([0], [1]); plt.show()", 1),
        ("for n in 1, 2: plt.plot([n]); plt.show()", 2),
        ("figure, axes = plt.subplots(); figure", 1),
        ("plt.plot([1]); final_answer(0)", 1),
        ("plt.plot([1]); plt.close()", 0),
        ("from PIL import Image; Image.new('RGB', (2, 2))", 1),
    ],
)
def test_figures_and_images(box, code, count):
    result = box.run(f"import matplotlib.pyplot as plt\n{code}")
    assert (result.status, result.stderr) == ("ok", "")
    assert [(a.mime, a.data[:4]) for a in result.artifacts] == [("image/png", PNG)] * count
    assert box.run("1").artifacts == ()


@pytest.mark.container
def test_a_frame_shows_as_a_table_and_a_subprocess_can_still_plot(box):
    (table,) = box.run("import pandas; pandas.DataFrame({'a': [1]})").artifacts
    assert table.mime == "text/html" and b"<table" in table.data
    plot = "import matplotlib.pyplot as p; p.figure()"
    assert (
        box.run("import subprocess; subprocess.call(['python', '-c', plot])", {"plot": plot}).value
        == 0
    )


def test_rich_reprs_and_their_caps(box):
    result = box.run(f"{RICH}display(Rich('<b>'), 'plain'); Rich('<i>')")
    assert ([a.data for a in result.artifacts], result.stdout) == ([b"<b>", b"<i>"], "plain\n")
    result = box.run("display(Rich('x' * (3 * 2**20 + 1)), *[Rich('x' * 3 * 2**20)] * 17)")
    assert len(result.artifacts) == 16 and result.notes[0].startswith("2 figures or tables")
    assert box.run("Rich").artifacts == ()


def test_in_a_notebook_the_guests_markup_is_inert(box):
    markup = "\"'></iframe></pre><script>alert(1)</script>"
    html = box.run(
        f"{RICH}print(markup); display(Rich(markup)); raise Exception(markup)", {"markup": markup}
    )._repr_html_()
    tags = {}
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update({tag: dict(attributes)})
    parser.feed(html)
    assert set(tags) == {"div", "small", "pre", "iframe"}
    assert tags["iframe"]["sandbox"] == "" and tags["iframe"]["srcdoc"].endswith(markup)
    assert "default-src 'none'" in tags["iframe"]["srcdoc"]


def test_output_streams_while_the_step_runs(sandbox):
    seen, heard = [], threading.Event()
    box = sandbox(tools={"wait": lambda: heard.wait(20)}, max_output=100)
    code = (
        "import sys; print('first'); ok = wait(); print('é', file=sys.stderr); print('x' * 500); ok"
    )
    assert box.run(code, on_output=lambda *piece: (seen.append(piece), heard.set())).value is True
    stdout, stderr = ("".join(t for s, t in seen if s == name) for name in ("stdout", "stderr"))
    assert stderr == "é\n"
    assert stdout == f"first\n{'x' * 94}\n[... 357 bytes dropped ...]\n{'x' * 49}\n"


def test_async_output_comes_on_the_loop(box):
    async def main():
        seen = []
        await box.arun("print(1)", on_output=lambda *_: seen.append(asyncio.get_running_loop()))
        assert set(seen) == {asyncio.get_running_loop()}

    asyncio.run(main())


def test_a_callback_that_raises_stops_the_step(box):
    with pytest.raises(ZeroDivisionError):
        box.run("x = 1; print(x)\nwhile 1: pass", on_output=lambda *_: 1 / 0)
    assert box.run("x").value == 1


def test_interrupt_lets_the_step_clean_up(box):
    box.interrupt()  # nothing runs, so nothing happens
    code = "import time\ntry: print(1); time.sleep(60)\nfinally: time.sleep(0.25); tidy = True"
    result = box.run(code, on_output=lambda *_: box.interrupt())
    assert (result.status, result.state, result.error.type) == (
        "error",
        "kept",
        "KeyboardInterrupt",
    )
    assert box.run("tidy").value is True


def test_reset(sandbox):
    box = sandbox(tools={"one": lambda: 1})
    box.run("x = open('f', 'w')")
    old = identify(box)
    box.reset()
    assert box.run("import os; 'x' in dir(), os.path.exists('f'), one()").value == (False, False, 1)
    assert not exists(old)


def test_a_callback_that_uses_its_own_sandbox_gets_an_error(box):
    with pytest.raises(ConfigError, match="cannot use the sandbox that called it"):
        box.run("print(1)", on_output=lambda *_: box.get("file"))
