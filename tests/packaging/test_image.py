"""The image: what it holds, how it is built, and what happens when it is the wrong one."""

import dataclasses
import secrets

import pytest

from codeact import CodeAct, ExecutorError, Sandbox
from codeact.testing import ScriptedLM
from codeact_harness.common import cache_folder
from codeact_harness.executors.build import recipe
from codeact_harness.session import handshake
from tests.support.executors import CONTAINER, altered
from tests.support.images import SLIM, derive, remove_with_layers, top_layer
from tests.support.wheels import private_index

pytestmark = pytest.mark.container

MODULES = """pandas pandas_ta numpy scipy sklearn matplotlib.pyplot seaborn requests httpx bs4 lxml
openpyxl xlsxwriter yaml tabulate jinja2 jsonschema PIL sympy xlrd pypdf pdfplumber docx pytz
pptx reportlab
IPython.display"""


@pytest.mark.long
def test_the_data_packages_are_there_and_byte_compiled(sandbox):
    box = sandbox(timeout=120)
    code = """
import importlib, importlib.util as u, os
[n for n in names if not os.path.exists(u.cache_from_source(importlib.import_module(n).__file__))]
"""
    result = box.run(code, {"names": MODULES.split()})
    assert (result.error, result.value) == (None, [])
    assert (
        f"pandas=={box.run('import pandas; pandas.__version__').value}" in box.environment.packages
    )


@pytest.mark.long
def test_documents_programs_and_a_locale(box):
    code = """
import docx, locale, matplotlib.pyplot as plt, pandas, pypdf, struct
record = lambda kind, data: struct.pack("<HH", kind, len(data)) + data
number = record(3, struct.pack("<HH3xd", 0, 0, 2.5))
open("old.xls", "wb").write(record(9, b"\\7\\0\\x10\\0") + number + record(10, b""))
(document := docx.Document()).add_paragraph("Dear"); document.save("a.docx")
plt.figtext(0, 0, "Total"); plt.savefig("a.pdf"); plt.close()
status = !python -m venv v && v/bin/pip -V && git init r && \\
  git -C r commit --allow-empty -m x; echo $?
big = !LC_ALL=en_US.UTF-8 printf "%'d" 1234; rm -r v r
(float(pandas.read_excel("old.xls", header=None).iloc[0, 0]),
 docx.Document("a.docx").paragraphs[0].text,
 pypdf.PdfReader("a.pdf").pages[0].extract_text(), status[-1], big[0])"""
    result = box.run(code)
    assert (result.error, result.value) == (None, (2.5, "Dear", "Total", "0", "1,234"))
    assert {"git", "patch", "make", "curl", "rg", "unzip", "ps"} <= set(box.environment.programs)


def test_the_image_is_under_its_size(engine):
    assert engine.inspect_image(CONTAINER.build())["Size"] < 1.5e9


@pytest.mark.long
def test_a_system_package_comes_without_its_setuid_bit(sandbox, engine):
    executor = dataclasses.replace(SLIM, system_packages=["jq", "fuse3"])
    try:
        box = sandbox(executor)
        result = box.run("!echo [7] | jq '.[0]'; stat -c %a /usr/bin/fusermount3")
        assert (result.stdout, box.environment.programs) == ("7\n755\n", ("jq",))
        box.close()
    finally:
        remove_with_layers(engine, executor.build())


def test_the_slim_variant_has_none(sandbox):
    box = sandbox(SLIM)
    assert box.run("import numpy").error.type == "ModuleNotFoundError"
    assert box.run("import grpc").error.type == "ModuleNotFoundError"


@pytest.mark.long
def test_packages_come_from_the_companys_index_and_leave_no_trace(sandbox, engine, monkeypatch):
    name, password = f"inhouse{secrets.token_hex(4)}", secrets.token_hex(8)
    SLIM.build()
    with private_index(name, password) as (url, ca_file):
        monkeypatch.setenv("PIP_INDEX_URL", url)
        monkeypatch.setenv("PIP_CERT", str(ca_file))
        authority = ca_file.read_text().split("\n")[3]
        executor = dataclasses.replace(SLIM, packages=[name])
        tag = executor.build()
    try:
        assert sandbox(executor).run(f"import {name}; {name}.VALUE").value == 7
        saved = b"".join(engine.get_image(tag))  # every layer, and the history
        assert name.encode() in saved
        assert password.encode() not in saved and authority.encode() not in saved
    finally:
        remove_with_layers(engine, tag)


def test_a_package_that_does_not_exist(executor, monkeypatch):
    SLIM.build()
    with private_index("other", "password") as (url, ca_file):
        monkeypatch.setenv("PIP_INDEX_URL", url)
        monkeypatch.setenv("PIP_CERT", str(ca_file))
        with pytest.raises(ExecutorError, match=r"(?s)your packages.*loopback.*No matching dis"):
            dataclasses.replace(SLIM, packages=["absent"]).build()
    assert "Looking in indexes" in (cache_folder() / "build.log").read_text()


@pytest.mark.long
def test_a_users_own_image_gets_the_guest_and_no_writable_volume(sandbox, request, engine):
    base = top_layer(engine, SLIM.build())
    image = derive(
        request,
        "RUN rm -r /opt/codeact && echo mine > /etc/mine && mkdir -m 777 /store\n"
        'VOLUME /store\nENTRYPOINT ["false"]',
        base,
    )
    executor = dataclasses.replace(CONTAINER, image=image)
    box = sandbox(executor)
    try:
        assert box.run("open('/etc/mine').read()").value == "mine\n"
        assert "Read-only" in box.run("open('/store/x', 'w')").error.message
    finally:
        box.close()
        remove_with_layers(engine, executor.build())


def test_an_image_with_other_guest_code_says_so_at_the_handshake(executor, request):
    image = derive(request, "USER 0\nRUN python3 -m codeact_guest.manifest 0ld")
    with pytest.raises(ExecutorError, match=r"does not match.*guest code 0ld.*codeact build"):
        Sandbox(dataclasses.replace(CONTAINER, image=image)).start()


def test_another_protocol_says_so_at_the_handshake(executor, monkeypatch):
    ours = handshake.PROTOCOL_VERSION
    monkeypatch.setattr(handshake, "PROTOCOL_VERSION", 99)
    with pytest.raises(ExecutorError, match=f"protocol {ours}, and this host speaks 99"):
        Sandbox(executor).start()


def test_a_guest_that_exits_at_once_is_a_setup_error(executor):
    lm = ScriptedLM([])
    broken = altered(Cmd=["sh", "-c", "printf 'no \\033[2Jluck' >&2"])
    with pytest.raises(ExecutorError, match=r"(?s)stopped while starting.*no \\x1b\[2Jluck"):
        CodeAct(lm=lm, executor=broken)(question="?")
    assert lm.calls == []


def test_auto_takes_the_container_only_when_its_image_exists(executor, monkeypatch, capsys):
    if CONTAINER.host:
        monkeypatch.setenv("DOCKER_HOST", CONTAINER.host)
    with Sandbox() as box:
        assert box.run("import sys; sys.platform").value == "linux"
    monkeypatch.setattr(recipe, "guest_source", lambda: {"of": b"another version"})
    with Sandbox() as box:
        assert box.run("import sys; sys.platform").value == "emscripten"
    assert "image is not built" in capsys.readouterr().err
