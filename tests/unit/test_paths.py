import contextlib
import os
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact import Policy, PolicyError
from codeact_harness.executors.linux.layout import scratch_sizes
from codeact_harness.policy.grants import PathGrant, survey
from codeact_harness.policy.paths import names_below


def grant(guest, size=0, writable=True, is_folder=True, why="it is writable"):
    return PathGrant(guest, "/host", writable, is_folder, size, size, why)


def test_paths_are_made_absolute(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/ada")
    policy = Policy(read_paths={"./data/": "vault", Path("//b/../c"): "~/x"})
    assert policy.read_paths == {"/tmp/data": tmp_path / "vault", "/c": Path("/home/ada/x")}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"read_paths": ["./vault"]}, "must map guest paths"),
        ({"read_paths": {"/": "x"}}, "needs / for itself"),
        ({"read_paths": {"/opt": "x"}}, "for itself"),
        ({"write_paths": {"../proc/x": "x"}}, "for itself"),
        ({"read_paths": {"/data": ""}}, "not a path"),
        ({"write_paths": {"/data": "a", "/data/out": "b"}}, "overlap"),
        ({"env": ["NO_SUCH_VARIABLE"]}, "not set on the host"),
    ],
)
def test_a_bad_grant_is_refused(fields, reason):
    with pytest.raises(PolicyError, match=reason):
        Policy(**fields)


@pytest.mark.parametrize("field", ["read_paths", "write_paths"])
def test_the_root_a_device_a_socket_and_a_pipe_are_refused(field, tmp_path, monkeypatch):
    def check(host):
        return survey(Policy(**{field: {"/data": host}}))

    monkeypatch.chdir(tmp_path)
    Path("vault/deep").mkdir(parents=True)
    Path("root").symlink_to("/")
    assert check("vault")
    for host in ("/", "root", "/dev/null", "/proc/self"):
        with pytest.raises(PolicyError, match="expose the host"):
            check(host)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("vault/deep/x")
        with pytest.raises(PolicyError, match="deep/x is a socket"):
            check("vault")
    os.unlink("vault/deep/x")
    os.mkfifo("vault/deep/x")
    with pytest.raises(PolicyError, match="a pipe"):
        check("vault")


def test_a_missing_read_path_is_named(tmp_path):
    with pytest.raises(PolicyError, match="typo does not exist"):
        survey(Policy(read_paths={"/data": tmp_path / "typo"}))


@given(
    st.lists(st.sampled_from(["/out", "/", "..", ".", "a", "\0", "\n", "\udcff"])).map("".join)
    | st.text()
)
def test_a_listed_path_never_leaves_its_folder(path):
    with contextlib.suppress(ValueError):
        joined = os.path.join("/host", *names_below("/out", path))
        assert os.path.normpath(joined) == joined and joined.startswith("/host/")


@given(st.lists(st.tuples(st.integers(0, 20 << 20), st.booleans()), max_size=6))
def test_the_mounts_together_never_pass_disk(grants):
    grants = [grant(f"/p{n}", size, writable) for n, (size, writable) in enumerate(grants)]
    try:
        sizes = scratch_sizes(Policy(disk="64m"), grants)
    except PolicyError as error:
        assert "Raise disk" in str(error) and sum(size for size, _ in grants) > 58 << 20
    else:
        assert sum(sizes.values()) <= 64 << 20 and min(sizes.values()) > 0
        assert all(sizes[each.guest] > each.size for each in grants)


def test_which_paths_get_a_mount_of_their_own():
    grants = [
        grant("/tmp/out"),
        grant("/res/a.csv", is_folder=False),
        grant("/res/b.csv", is_folder=False),
        grant("/tmp/job/in", writable=False, why=None),
        grant("/tmp/job/out"),
    ]
    assert set(scratch_sizes(Policy(), grants)) == {"/tmp", "/res", "/tmp/job/out", "/dev/shm"}
    with pytest.raises(PolicyError, match=r"Use /data/a\.csv"):
        scratch_sizes(Policy(), [grant("/a.csv", is_folder=False)])
