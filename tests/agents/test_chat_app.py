"""The example chat in real Chromium, behind two workers, with PostgreSQL, containers and litellm.

The model's words are scripted.
"""

import contextlib
import itertools
import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import zipfile

import pytest
from playwright.sync_api import expect, sync_playwright

from codeact.conversations.store import schema
from examples._chat_script import scripted
from tests.support.browser import FLAGS
from tests.support.model_server import ModelServer
from tests.support.providers.base import sse
from tests.support.stores import connected
from tests.support.waiting import eventually
from tests.support.web import Site

pytestmark = [pytest.mark.container, pytest.mark.docker, pytest.mark.timeout(400)]

FIRST_SHEET = b"region,units\nnorth,1\n<b>south</b>,5\n"
SECOND_SHEET = b"region,units\neast,700\nwest,77\n"
WATCH_THE_LOG = """() => {
    window.seen = [];
    const log = document.querySelector("#log");
    new MutationObserver(() => seen.push(log.textContent)).observe(log, {childList: true, subtree: true});
}"""  # noqa: E501


class ChatModel(ModelServer):
    def __init__(self):
        super().__init__([])
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.breaks_off = False

    def complete(self, request):
        self.may_answer.wait(60)
        if self.breaks_off:
            self.breaks_off = False
            piece = {"index": 0, "delta": {"content": "BROKEN"}}
            body = sse({"id": "x", "created": 1, "model": "x", "choices": [piece]})
            return 200, {"Content-Type": "text/event-stream"}, body.encode()
        self.script.append(scripted(json.loads(request.body)["messages"]))
        return super().complete(request)


class Workers:
    """Two of them, and a proxy that gives each request to the next."""

    def __init__(self, url, model, log):
        self._url = url
        self._env = os.environ | model.environment | {"CODEACT_MODEL": "openai/x"}
        self._log = log
        self._ports = [free_port(), free_port()]
        self._processes = []
        self._next = itertools.cycle(self._ports)
        self._proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._forward)
        self._proxy.daemon_threads = True
        self.address = f"http://127.0.0.1:{self._proxy.server_address[1]}"
        threading.Thread(target=self._proxy.serve_forever, daemon=True).start()

    def restart(self):
        self._kill()
        with open(self._log, "a") as log:
            for port in self._ports:
                command = [sys.executable, "examples/chat_app.py", str(port), self._url]
                self._processes.append(subprocess.Popen(command, env=self._env, stdout=log))
        assert eventually(lambda: all(map(is_up, self._ports)), 120)

    def close(self):
        self._kill()
        self._proxy.shutdown()
        self._proxy.server_close()

    def _kill(self):
        while self._processes:
            process = self._processes.pop()
            process.kill()
            process.wait()

    def _forward(self, client, *_):
        head = client.recv(65536)
        if not head:
            return
        with socket.create_connection(("127.0.0.1", next(self._next))) as worker:
            worker.sendall(head.replace(b"Connection: keep-alive", b"Connection: close"))
            threading.Thread(target=copy, args=[client, worker], daemon=True).start()
            copy(worker, client)


def copy(source, target):
    with contextlib.suppress(OSError):
        for data in iter(lambda: source.recv(65536), b""):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def is_up(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@pytest.fixture
def browser():
    if not (shutil.which("chromium") or os.environ.get("CI")):
        pytest.skip("Chromium is not installed: `make chromium`")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or "chromium"
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser
        browser.close()


def ask(page, question, sheet=None):
    if sheet:
        file = {"name": "sales.csv", "mimeType": "text/csv", "buffer": sheet}
        page.get_by_label("Spreadsheet").set_input_files(file)
    page.get_by_label("Question").fill(question)
    press(page, "Ask")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click(timeout=90_000)


def expect_answer(page, text):
    expect(page.get_by_role("button", name="Ask")).to_be_enabled()
    expect(page.locator(".answer").last).to_have_text(text)


def test_the_chat(executor, postgres, browser, tmp_path):
    url = postgres.new_database()
    log = tmp_path / "workers.log"
    with ChatModel() as model, contextlib.closing(Workers(url, model, log)) as workers:
        workers.restart()
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto(workers.address)
        check_a_slow_answer(page, model)
        check_reloads(page, workers, browser)
        check_a_retried_stream_and_a_new_file(page, model)
        check_an_approval_across_a_restart(page, workers, log)
        check_stop(page, model)
        check_a_damaged_chat(page, url)


def check_a_slow_answer(page, model):
    model.may_answer.clear()
    ask(page, "Who sold <i>most</i>?", FIRST_SHEET)
    expect(page.get_by_role("status")).to_have_text("Working…")
    page.get_by_label("Question").fill("typed meanwhile")
    model.may_answer.set()
    expect_answer(page, "The most units were sold in <b>south</b>: 5.")
    expect(page.get_by_label("Question")).to_have_value("typed meanwhile")
    assert page.locator("#log b, #log i, #log a").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def check_reloads(page, workers, browser):
    def check_it_is_all_there():
        expect_answer(page, "The most units were sold in <b>south</b>: 5.")
        expect(page.locator(".question")).to_contain_text("Who sold <i>most</i>?")
        page.wait_for_function("document.querySelector('img').naturalWidth > 100")

    page.reload()
    check_it_is_all_there()
    page.goto(f"{workers.address}/workbook/0")
    check_it_is_all_there()
    link = f'<a href="{workers.address}">The chat</a>'.encode()
    with Site(lambda request: (200, {"Content-Type": "text/html"}, link)) as other_site:
        page.goto(f"http://localhost:{other_site.port}")
        page.get_by_role("link").click()
    check_it_is_all_there()

    assert page.evaluate("fetch('/new', {method: 'POST'}).then(reply => reply.status)") == 403
    stranger = browser.new_page()
    stranger.goto(workers.address)
    expect(stranger.get_by_role("button", name="Ask")).to_be_enabled()
    assert stranger.locator(".question").count() == 0
    stranger.close()


def check_a_retried_stream_and_a_new_file(page, model):
    page.evaluate(WATCH_THE_LOG)
    model.breaks_off = True
    ask(page, "A workbook of this one, please.", SECOND_SHEET)
    expect_answer(page, "The workbook has 777 units in 2 regions.")
    with_the_broken_reply = [text for text in page.evaluate("seen") if "BROKEN" in text]
    assert with_the_broken_reply and all(text.endswith("BROKEN") for text in with_the_broken_reply)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the workbook").click()
    assert b"<v>700</v>" in zipfile.ZipFile(download.value.path()).read("xl/worksheets/sheet1.xml")


def check_an_approval_across_a_restart(page, workers, log):
    shown = "send_email(to='sales@example.com', text='We sold 777 units.')"
    ask(page, "Mail it.")
    expect(page.locator(".approval")).to_contain_text(shown)
    workers.restart()
    page.reload()
    expect(page.locator(".approval")).to_contain_text(shown)
    assert "E-mail" not in log.read_text()
    press(page, "Approve")
    expect_answer(page, "The e-mail was sent.")
    ask(page, "Mail it again.")
    press(page, "Refuse")
    expect_answer(page, "I have not sent it.")
    assert log.read_text().count("E-mail") == 1


def check_stop(page, model):
    model.may_answer.clear()
    asked = len(model.requests)
    ask(page, "Take your time.")
    assert eventually(lambda: len(model.requests) > asked, 60)
    press(page, "Stop")
    expect(page.locator(".note")).to_have_text("Stopped.")
    expect(page.get_by_role("button", name="Ask")).to_be_enabled()
    model.may_answer.set()


def check_a_damaged_chat(page, url):
    with connected(url) as connection:
        connection.execute(schema.calls.update().values(json="damaged"))
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("start a new chat")
    press(page, "New chat")
    expect(page.get_by_role("alert")).to_be_empty()
    ask(page, "A workbook.", FIRST_SHEET)
    expect_answer(page, "The workbook has 6 units in 2 regions.")
    assert page.locator(".question").count() == 1
