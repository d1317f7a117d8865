import hashlib
import io
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from e2b import (
    FileNotFoundException,
    FileType,
    InvalidArgumentException,
    NotEnoughSpaceException,
    Sandbox,
    SandboxException,
)

from tests.support.proxies import connect, nginx
from tests.support.waiting import eventually

pytestmark = pytest.mark.container


def test_write_and_read(sbx):
    written = sbx.files.write("new/é.txt", "text é")
    assert (written.name, written.path) == ("é.txt", "/home/user/new/é.txt")
    assert (
        sbx.files.read("~/new/é.txt") == "text é" == sbx.run_code("open('new/é.txt').read()").text
    )
    sbx.files.write("/tmp/empty", b"")
    assert sbx.files.read("/tmp/empty", format="bytes") == b""
    names = ["a", "b/c", 'odd "\\ name;']
    many = sbx.files.write_files([{"path": name, "data": name} for name in names])
    assert [one.path for one in many] == [f"/home/user/{name}" for name in names]
    assert [sbx.files.read(name) for name in names] == names


def test_a_file_that_is_written_again_keeps_its_mode_and_its_links(sbx):
    sbx.commands.run("touch script; chmod 755 script; ln -s script link")
    sbx.files.write("link", "#!/bin/sh\necho ran")
    assert sbx.commands.run("./script").stdout == "ran\n"


@pytest.mark.parametrize("options", [{}, {"gzip": True}, {"use_octet_stream": False}])
def test_a_file_larger_than_a_request_is_streamed(start, options):
    start(max_body="1m")
    data = os.urandom(3 << 20) + bytes(9 << 20)
    with Sandbox.create() as sbx:
        sbx.files.write("large", io.BytesIO(data), **options)
        assert sbx.commands.run("sha256sum large").stdout[:64] == hashlib.sha256(data).hexdigest()
        assert b"".join(sbx.files.read("large", format="stream")) == data


def test_an_upload_that_breaks_off_leaves_the_old_file(sbx, server):
    sbx.files.write("a", "old")
    head = f"X-Access-Token: {sbx._envd_access_token}\r\nContent-Length: 9"
    with connect(server.port) as client:
        client.sendall(f"POST /files?path=a HTTP/1.1\r\nHost: a\r\n{head}\r\n\r\nnew".encode())
        assert eventually(lambda: len(sbx.files.list(".")) == 2)
    assert eventually(lambda: len(sbx.files.list(".")) == 1) and sbx.files.read("a") == "old"


def test_list_stat_make_move_and_remove(sbx):
    assert sbx.files.make_dir("a/b") and not sbx.files.make_dir("a/b")
    sbx.files.write("a/b/file", "four")
    sbx.commands.run("ln -s b/file a/link")
    assert [(one.name, one.type) for one in sbx.files.list("a")] == [
        ("b", FileType.DIR),
        ("link", FileType.SYMLINK),
    ]
    assert [one.path for one in sbx.files.list("a", depth=2)][1] == "/home/user/a/b/file"
    info = sbx.files.get_info("a/b/file")
    assert (info.size, info.mode, info.permissions, info.owner) == (4, 0o644, "-rw-r--r--", "user")
    assert abs(info.modified_time - datetime.now(UTC)) < timedelta(minutes=1)

    assert sbx.files.rename("a/b", "/tmp/other/place").path == "/tmp/other/place"
    assert sbx.files.exists("/tmp/other/place/file") and not sbx.files.exists("a/b")
    sbx.files.remove("/tmp/other")
    sbx.files.remove("/tmp/other")
    assert not sbx.files.exists("/tmp/other")


def test_errors(start):
    start({"disk": "8m"})
    with Sandbox.create() as sbx:
        files = sbx.files
        for operation in (files.read, files.list, files.get_info, lambda a: files.rename(a, "b")):
            with pytest.raises(FileNotFoundException, match="/home/user/missing"):
                operation("missing")
        with pytest.raises(InvalidArgumentException, match="directory"):
            files.read("/tmp")
        with pytest.raises(InvalidArgumentException, match="directory"):
            files.write("/tmp", "a")
        with pytest.raises(InvalidArgumentException, match="not a regular file"):
            files.read("/dev/zero")
        with pytest.raises(SandboxException, match="Read-only"):
            files.write("/usr/a", "a")
        with pytest.raises(NotEnoughSpaceException):
            files.write("large", bytes(9 << 20))
        assert eventually(lambda: files.list(".") == [])


def test_an_upload_is_bounded_however_well_it_is_compressed(start):
    start({"max_transfer": "2m"})
    sbx = Sandbox.create()
    sbx.files.write("fits", bytes(2 << 20), gzip=True)
    with pytest.raises(InvalidArgumentException, match="max_transfer"):
        sbx.files.write("large", bytes(200 << 20), gzip=True)
    assert eventually(lambda: [one.name for one in sbx.files.list(".")] == ["fits"])


def test_through_nginx(server, ca, tmp_path, monkeypatch):
    with nginx(server.port, tmp_path, ca) as url:
        monkeypatch.setenv("SSL_CERT_FILE", os.environ["REQUESTS_CA_BUNDLE"])
        monkeypatch.setenv("E2B_API_URL", url)
        monkeypatch.setenv("E2B_SANDBOX_URL", url)
        code = (
            "from e2b_code_interpreter import Sandbox\n"
            "with Sandbox.create() as sbx:\n"
            "    sbx.files.write('large', bytes(40 << 20))\n"
            "    print(sbx.commands.run('wc -c < large').stdout.strip(), sbx.run_code('1').text)"
        )
        # The SDK reads its authorities once in a process.
        printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [str(40 << 20), "1"]


def test_odd_names_and_a_closed_folder(sbx):
    names = ['d/a"b', "d/n\nl", "C:\\d\\e"]
    sbx.files.write_files([{"path": name, "data": name} for name in names])
    assert [sbx.files.read(name) for name in names] == names
    sbx.commands.run("mkdir d/s; chmod 0 d/s")
    assert len(sbx.files.list("d", depth=2)) == 3


def test_files_work_while_all_commands_are_taken(start):
    start({"max_programs": 1})
    sbx = Sandbox.create()
    sbx.commands.run("sleep 20", background=True)
    with pytest.raises(Exception, match="1 commands are running"):
        sbx.commands.run("true")
    assert not sbx.files.exists("a")
