"""The same cells, in a real ipykernel and as steps, with the same packages."""

import dataclasses
import re
from pathlib import Path

import pytest

from codeact.prompting import observations
from tests.support.executors import ON_SERVER, relaxed
from tests.support.images import WITH_MORE

pytestmark = [pytest.mark.container, pytest.mark.installs]

SAME, DIFFERENT = (
    part.strip("\n").split("\n# ---\n")
    for part in (Path(__file__).with_name("cells.txt")).read_text().split("\n# === differ\n")
)
# It runs in a guest of its own, and gives each cell's status, text and number of images.
IN_IPYKERNEL = r"""
import os
from jupyter_client.manager import KernelManager
del os.environ["MPLBACKEND"]
(manager := KernelManager(transport="ipc")).start_kernel()
(client := manager.client()).start_channels()
client.wait_for_ready(60)
def run(cell):
    shown, ids = [], {}
    def take(message):
        kind, content = message["msg_type"], message["content"]
        if kind == "clear_output":
            shown.clear()
        elif kind == "stream" and content["name"] == "stdout":
            shown.append(content["text"])
        elif "data" in content:
            data, key = content["data"], content.get("transient", {}).get("display_id")
            text = data.get("text/markdown", data["text/plain"]) + "\n"
            text = None if "image/png" in data else text
            if kind == "update_display_data":
                shown[ids[key]] = text
            else:
                ids[key] = len(shown)
                shown.append(text)
    reply = client.execute_interactive(cell, output_hook=take, timeout=60, allow_stdin=False)
    return reply["content"]["status"], "".join(filter(None, shown)), shown.count(None)
# On bubblewrap, PIL would prefer a viewer that the machine has.
run("from PIL import ImageShow as S; S.register(S.IPythonViewer(), 0); del S")
list(map(run, cells))
"""


def comparable(text):
    """Without colours, redrawn text, timings and the mention of an empty figure."""
    text = re.sub("<Figure .* 0 Axes>", "", text)
    text = re.sub(r"\x1b\[[\d;]*m|[^\r\n]*\r(?!\n)|\r|The slowest run.*\n", "", text)
    return re.sub(r"[\d.e+]+ [nμm]?s\b", "T", text).strip()


def as_step(box, cell):
    result = box.run(cell)
    shown = observations.Observer(images="").shown(result)
    value = re.sub(r"\AValue:\s", "", observations.value(result))
    text = re.sub(r"\[\d+ images? \]\n?", "", f"{shown}\n{value}")
    assert "\r" not in text and "\x1b" not in text
    images = sum(artifact.mime == "image/png" for artifact in result.artifacts)
    return result.status, comparable(text), images


@pytest.mark.long
@pytest.mark.skipif(ON_SERVER, reason="a client cannot name the packages of a weakened guest")
def test_cells_end_as_in_a_notebook(sandbox):
    cells = SAME + DIFFERENT
    # ZeroMQ lists the network interfaces, which our own filter forbids.
    for_zeromq = dataclasses.replace(relaxed("own_seccomp"), packages=WITH_MORE.packages)
    theirs = sandbox(for_zeromq, timeout=150, memory="1g").run(IN_IPYKERNEL, {"cells": cells})
    assert theirs.error is None
    box = sandbox(WITH_MORE)
    outcomes = {
        cell: ((status, comparable(text), images), as_step(box, cell))
        for cell, (status, text, images) in zip(cells, theirs.value, strict=True)
    }
    surprises = [
        f"{cell}\n  ipykernel: {kernel}\n  step: {step}"
        for cell, (kernel, step) in outcomes.items()
        if (kernel == step) != (cell in SAME)
    ]
    assert not surprises, "\n".join(surprises)
