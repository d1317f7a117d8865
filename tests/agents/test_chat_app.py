"""The example chat, with a real server, containers and litellm. The model's words are scripted."""

import base64
import contextlib
import io
import json
import os
import socket
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from examples._chat_script import scripted
from tests.support.model_server import ModelServer
from tests.support.waiting import eventually

pytestmark = [pytest.mark.container, pytest.mark.docker]


class ChatModel(ModelServer):
    """It answers only once both users are waiting."""

    def __init__(self):
        super().__init__([])
        self._both, self._lock = threading.Barrier(2, timeout=60), threading.Lock()

    def complete(self, request):
        self._both.wait()
        with self._lock:
            self.script.append(scripted(json.loads(request.body)["messages"]))
            return super().complete(request)


@contextlib.contextmanager
def serving(port, folder, model):
    def is_up():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    env = os.environ | model.environment | {"CODEACT_MODEL": "openai/x", "TMPDIR": str(folder)}
    command = [sys.executable, "examples/chat_app.py", str(port), str(folder / "chats")]
    with subprocess.Popen(command, env=env) as server:
        try:
            assert eventually(is_up, 60)
            yield
        finally:
            server.kill()


def ask(user, question, **files):
    reply = user.post("/ask", data={"question": question}, files=files or None)
    return [json.loads(line) for line in reply.text.splitlines()]


@pytest.mark.long
def test_two_users_carry_on_after_the_server_is_killed(executor, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    sheets = [b"region,units\nnorth,1\n<b>south</b>,5\n", b"region,units\neast,700\nwest,77\n"]
    with contextlib.ExitStack() as stack:
        model, threads = stack.enter_context(ChatModel()), stack.enter_context(ThreadPoolExecutor())
        options = {"base_url": f"http://127.0.0.1:{port}", "timeout": 120, "trust_env": False}
        users = [stack.enter_context(httpx.Client(**options)) for _ in sheets]
        with serving(port, tmp_path, model):
            assert users[0].post("/ask").status_code == 403
            assert all("<form>" in user.get("/").text for user in users)
            assert users[0].get("/workbook").status_code == 404
            first = list(
                threads.map(
                    lambda user, data: ask(user, "Who?", sheet=("a.csv", data)), users, sheets
                )
            )
        with serving(port, tmp_path, model):
            second = list(threads.map(lambda user: ask(user, "A workbook, please"), users))
            workbooks = [
                zipfile.ZipFile(io.BytesIO(user.get("/workbook").content)) for user in users
            ]

    for updates, answer in zip(first, ["<b>south</b>: 5.", "east: 700."], strict=True):
        pieces = [update["text"] for update in updates if "text" in update]
        assert updates[-1]["answer"].endswith(answer) and "".join(pieces).endswith(answer)
        assert len(pieces) > 2 and base64.b64decode(updates[-1]["charts"][0])[:4] == b"\x89PNG"
    assert [updates[-1]["answer"].split()[3] for updates in second] == ["6", "777"]
    assert [b"<v>700</v>" in one.read("xl/worksheets/sheet1.xml") for one in workbooks] == [
        False,
        True,
    ]
    assert "Who?" in model.sent(-1)["messages"][1]["content"]
