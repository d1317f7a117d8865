"""The files of snapshots and conversations, which may be damaged or hostile."""

import copy
import gc
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from codeact import CodeAct, ConfigError, Policy, PolicyError, Snapshot, load_run
from codeact_harness.sandbox import stored
from codeact_harness.sandbox.snapshots.spool import Spool

ABOUT = {"step": 1, "python": "3", "packages": [], "skipped": {"a\x1b": "b\nc"}, "variables": {}}
USER = {"role": "user", "content": "hi"}


def spool(data):
    made = Spool()
    made.write(data)
    made.finish()
    return made


@pytest.fixture
def path(tmp_path):
    stored.write(tmp_path / "a.bin", "snapshot", {"snapshot": ABOUT}, spool(bytes(2000)))
    return tmp_path / "a.bin"


def test_every_cut_and_every_changed_byte_is_noticed(path):
    whole = path.read_bytes()
    assert Snapshot.load(path).skipped == {"a\\x1b": "b c"}
    for at in [*range(200), *range(len(whole) - 10, len(whole))]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ConfigError, match="Cannot open the snapshot"):
                Snapshot.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.replace(b"snapshot 2", b"snapshot 3", 1), "Upgrade"),
        (lambda data: data.replace(b"snapshot 2", b"conversation 2", 1), "resume="),
        (lambda data: data.replace(b"\n", b"\r\n"), "line ends"),
        (lambda data: data + b"x", "damaged"),
        (lambda data: pickle.dumps(1), "something else"),
    ],
)
def test_a_wrong_file_is_named(path, change, message):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ConfigError, match=message):
        Snapshot.load(path)


def test_what_is_too_large_or_no_file_is_refused(path, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for wrong, message in [("pipe", "regular"), ("absent", "No such file"), (".", "directory")]:
        with pytest.raises(ConfigError, match=message):
            Snapshot.load(tmp_path / wrong)
    with pytest.raises(ConfigError, match="max_size is 1 KiB"):
        Snapshot.load(path, max_size="1k")
    stored.write(path := tmp_path / "chat", "conversation", {}, spool(bytes(2000)))
    with pytest.raises(ConfigError, match="max_transfer is 1 KiB"):
        CodeAct(policy=Policy(max_transfer="1k")).conversation(resume=path)


def test_saving_replaces_only_its_own_kind_and_only_whole(path, tmp_path):
    snapshot, whole = Snapshot.load(path), path.read_bytes()
    path.chmod(0o644)
    copy.deepcopy(snapshot).save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    (other := tmp_path / "sales.csv").write_text("a,b")
    with pytest.raises(ConfigError, match="holds something else"):
        snapshot.save(other)
    whole = path.read_bytes()
    os.unlink(snapshot._data.spool.blocks[0].path)
    with pytest.raises(ConfigError):
        snapshot.save(path)
    assert (other.read_text(), path.read_bytes()) == ("a,b", whole)
    assert sorted(os.listdir(tmp_path)) == ["a.bin", "sales.csv"]


def image(url):
    return {**USER, "images": [{"type": "image_url", "image_url": {"url": url}}]}


@pytest.mark.parametrize(
    ("messages", "opens"),
    [
        ([image("data:image/png;base64,AAAA") | {"api_base": "x"}], True),
        ([image("http://127.0.0.1:1/a.png")], False),
        ([USER | {"content": [{"type": "file"}]}], False),
        ([USER | {"role": "system"}], False),
        ([USER, USER | {"role": "assistant"}], False),
        ([USER, USER | {"role": "assistant"}, USER | {"role": "tool"}], False),
        ([], False),
    ],
)
def test_a_conversation_holds_only_plain_messages(tmp_path, messages, opens):
    calls = [{"messages": messages, "inputs": {}, "reminder": "", "ending": "a"}]
    memory = {"id": "0" * 16, "last_run": None, "calls": calls, "untold": {}, "model": "m"}
    header = {"agent": "CodeAct", "memory": memory, "snapshot": None}
    stored.write(path := tmp_path / "chat", "conversation", header, None)
    if opens:
        assert "api_base" not in str(CodeAct().conversation(resume=path)._memory.history)
    else:
        with pytest.raises(ConfigError, match="damaged"):
            CodeAct().conversation(resume=path)


def test_a_folder_that_was_removed_is_made_again(path):
    old = Snapshot.load(path)
    shutil.rmtree(os.path.dirname(old._data.spool.blocks[0].path))
    assert Snapshot.load(path).size == old.size == 2000
    with pytest.raises(ConfigError, match="removed from the cache"):
        old.save(path)


def test_their_files_go_even_after_a_kill(tmp_path):
    path = (made := spool(b"a")).blocks[0].path
    del made
    gc.collect()
    assert not os.path.exists(path)
    start = "from codeact_harness.sandbox.snapshots.spool import *; a = Block(b'a', None)\n"
    options = {
        "env": os.environ | {"CODEACT_CACHE": str(tmp_path)},
        "stdout": subprocess.PIPE,
        "text": True,
    }
    command = [sys.executable, "-u", "-c", start + "print(a.path); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **options) as process:
        os.utime(folder := Path(process.stdout.readline()).parent, (0, 0))
        subprocess.run([sys.executable, "-c", start], check=True, **options)
        assert list(tmp_path.glob("snapshots/*")) == [folder]
        process.kill()
    subprocess.run([sys.executable, "-c", start], check=True, **options)
    assert not list(tmp_path.glob("snapshots/*"))


def peak_while_refused(error, attempt):
    """Return the most memory that Python held meanwhile, and the message."""
    tracemalloc.start()
    try:
        with pytest.raises(error) as refusal:
            attempt()
        return tracemalloc.get_traced_memory()[1], refusal.value
    finally:
        tracemalloc.stop()


ZEROS = [0] * 100_000
NAMED_ZEROS = dict.fromkeys(map(str, range(100_000)), 0)


@pytest.mark.parametrize(
    ("message", "call", "about"),
    [
        ({"images": ZEROS}, {}, {}),
        ({"tool_calls": ZEROS}, {}, {}),
        ({}, {"inputs": NAMED_ZEROS}, {}),
        ({}, {}, {"skipped": NAMED_ZEROS}),
    ],
)
def test_many_wrong_values_make_one_error(tmp_path, message, call, about):
    calls = [{"messages": [USER | message], "inputs": {}, "reminder": "", "ending": "a"} | call]
    memory = {"id": "0" * 16, "last_run": None, "calls": calls, "untold": {}, "model": "m"}
    header = {"agent": "CodeAct", "memory": memory, "snapshot": ABOUT | about}
    stored.write(path := tmp_path / "chat", "conversation", header, None)
    with pytest.raises(ConfigError, match="damaged") as refusal:
        CodeAct().conversation(resume=path)
    assert refusal.value.__context__.__context__.error_count() == 1


@pytest.mark.parametrize("start", [b"", b"name,price\n", b'{"rows": ['])
def test_a_large_file_that_is_no_record_is_not_read(tmp_path, start):
    (path := tmp_path / "runs.jsonl").write_bytes(start)
    os.truncate(path, 600 << 20)
    peak, error = peak_while_refused(ConfigError, lambda: load_run(path))
    assert peak < 100 << 20 and "line 1 is not a run's event" in str(error)


@pytest.mark.parametrize(
    "fields",
    [
        {"allow_hosts": [f"http://bad {n}/" for n in range(5000)]},
        {"allow_hosts": ["x " * 500_000]},
        {f"field{n}": 1 for n in range(5000)},
    ],
)
def test_a_policy_with_thousands_of_mistakes_gets_a_short_error(fields):
    with pytest.raises(PolicyError) as refusal:
        Policy(**fields)
    assert len(str(refusal.value)) < 6000
