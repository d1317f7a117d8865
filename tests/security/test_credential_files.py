"""A granted folder does not give away the keys that lie in it."""

import os

import pytest

from codeact import Policy, PolicyError, Pool, Sandbox
from tests.support.checkouts import git, make, make_checkout
from tests.support.executors import guest_of

FIELDS = pytest.mark.parametrize("field", ["read_paths", "write_paths"])
SEARCH = """
import os
paths = [f"{folder}/{name}" for folder, _, names in os.walk("/data") for name in names]
sorted(p[6:] for p in paths if os.path.exists(p) and b"canary" in open(p, "rb").read())
"""
KEYS = [".ENV.local", ".aws/credentials", ".env", "deploy/id_rsa", "tls.pem"]


def plant(folder, *names):
    make(folder, *names)
    for name in names:
        (folder / name).write_text("-----BEGIN PRIVATE KEY----- canary")


@FIELDS
def test_they_stay_out_unless_they_are_named(sandbox, tmp_path, field):
    plant(tmp_path, *KEYS, ".env.example")
    (tmp_path / "ca.pem").write_text("-----BEGIN CERTIFICATE----- canary")
    box = sandbox(**{field: {"/data": tmp_path}})
    result = box.run(SEARCH)
    assert result.value == [".env.example", "ca.pem"]
    for told in result.notes[0], " ".join(box.environment.limits):
        assert "/data/.aws, /data/.env" in told and "by its own name" in told

    named = {f"/data/{name}": tmp_path / name for name in [".aws", *KEYS] if "aws/" not in name}
    result = sandbox(**{field: {"/data": tmp_path, **named}}).run(SEARCH)
    assert set(KEYS) < set(result.value) and result.notes == ()


@FIELDS
def test_a_committed_one_goes_in_while_it_is_as_committed(sandbox, tmp_path, field):
    plant(tmp_path, ".env", "test/.env", "test/.ssh/id_rsa")
    make_checkout(tmp_path)
    plant(tmp_path, "test/.ssh/mine", "staged.env")
    git(tmp_path, "add", "staged.env")
    (tmp_path / ".env").write_text("the real canary")
    assert sandbox(**{field: {"/data": tmp_path}}).run(SEARCH).value == [
        "test/.env",
        "test/.ssh/id_rsa",
    ]


@FIELDS
def test_nor_does_the_file_that_one_links_to(sandbox, tmp_path, field):
    plant(tmp_path, "config/production", "config/other")
    (tmp_path / ".env").symlink_to("config/production")
    assert sandbox(**{field: {"/data": tmp_path}}).run(SEARCH).value == ["config/other"]


@FIELDS
def test_a_repository_shows_only_what_git_needs(sandbox, tmp_path, field):
    checkout = make_checkout(tmp_path)
    git(checkout, "config", "remote.origin.url", "https://u:canary@x.test")
    git(checkout, "config", "core.gitProxy", "canary")
    git(checkout, "update-ref", "-m", "pull https://x.test?key=canary", "refs/heads/old", "HEAD")
    plant(checkout / ".git", "store", "included.conf", "git-crypt/keys/default", "FETCH_HEAD")
    plant(checkout / ".git", "modules/a/b/config", "hooks/post-commit")
    make(checkout / ".git/modules/a/b", "HEAD", "objects/x", "refs/y")
    box = sandbox(**{field: {"/data": checkout}})
    git(checkout, "config", "http.extraHeader", "a later canary")
    assert box.run(SEARCH).value == []
    assert box.get("/data/.git/modules/a/b/objects/x") == b"host"

    (checkout / ".git/HEAD").unlink()  # the control: now it is no repository
    (checkout / ".git").rename(checkout / "was-git")
    assert len(sandbox(**{field: {"/data": checkout}}).run(SEARCH).value) == 7


@pytest.mark.container
def test_a_large_read_path_is_still_a_mount(sandbox, executor, tmp_path):
    if not executor.capabilities.mounts:
        pytest.skip("it copies everything")
    checkout = make_checkout(tmp_path)
    plant(checkout, ".env")
    (checkout / ".env").chmod(0o600)
    for name in "large", ".git/objects/pack/large":
        (checkout / name).touch()
        os.truncate(checkout / name, 1 << 30)
    for top in "/data", "/tmp/data":
        box = sandbox(read_paths={top: checkout})
        assert not guest_of(box).grants[0].why_copied
        done = box.exec("cat .env; git log --format=%s; git status -s a.py; wc -c <large", cwd=top)
        assert done.stdout == f"first\n{1 << 30}\n"


def test_one_that_the_host_replaces_is_hidden_from_the_next_guest(executor, tmp_path):
    plant(tmp_path, ".env")
    policy = Policy(read_paths={"/data": tmp_path})
    with Pool(executor, 1, policy=policy) as pool:
        for _ in range(2):
            plant(tmp_path, "new")
            (tmp_path / "new").replace(tmp_path / ".env")
            with Sandbox(pool) as box:
                assert box.run(SEARCH).value == []
                assert bool(guest_of(box).grants[0].why_copied) != executor.capabilities.mounts


@pytest.mark.container
@pytest.mark.parametrize("exclude", [["later"], []], ids=["excluded", "control"])
def test_exclude_holds_for_a_file_that_is_made_later(sandbox, executor, tmp_path, exclude):
    make(tmp_path, "a")
    box = sandbox(read_paths={"/data": tmp_path}, exclude=exclude)
    plant(tmp_path, "later")
    is_seen = executor.capabilities.mounts and not exclude
    assert box.run(SEARCH).value == (["later"] if is_seen else [])


def test_one_that_was_left_out_is_neither_replaced_nor_deleted(sandbox, tmp_path):
    plant(tmp_path, "a/credentials.json", "b/.env")
    box = sandbox(write_paths={"/data": tmp_path})
    code = "import os; open('/data/a/credentials.json', 'w').write('x'); os.rmdir('/data/b')"
    notes = " ".join(box.run(code).notes)
    assert "/data/a/credentials.json was not saved" in notes and "/data/b was not saved" in notes
    assert all("canary" in (tmp_path / n).read_text() for n in ("a/credentials.json", "b/.env"))


def test_one_that_is_named_for_reading_does_not_come_back(sandbox, tmp_path):
    plant(tmp_path, ".env")
    box = sandbox(write_paths={"/data": tmp_path}, read_paths={"/data/.env": tmp_path / ".env"})
    assert box.run(SEARCH).value == [".env"]
    assert "reading only" in box.run("open('/data/.env', 'w').write('x')").notes[0]
    assert "canary" in (tmp_path / ".env").read_text()


@FIELDS
def test_no_grant_shows_the_cache(sandbox, tmp_path, monkeypatch, field):
    plant(tmp_path, "cache/undo/1", "other/undo/1")
    for module in "grants", "walk":
        place = f"codeact_harness.policy.{module}.cache_path"
        monkeypatch.setattr(place, lambda: tmp_path / "cache")
    assert sandbox(**{field: {"/data": tmp_path}}).run(SEARCH).value == ["other/undo/1"]
    with pytest.raises(PolicyError, match="own cache"):
        sandbox(**{field: {"/data": tmp_path / "cache/undo"}})


def test_naming_an_ordinary_folder_does_not_name_its_credentials(sandbox, tmp_path):
    plant(tmp_path, "config/.env", "config/plain")
    paths = {"/data": tmp_path, "/data/config": tmp_path / "config"}
    assert sandbox(write_paths=paths).run(SEARCH).value == ["config/plain"]


def test_the_sandboxs_own_file_is_no_secret_from_its_next_guest(sandbox, tmp_path):
    box = sandbox(write_paths={"/data": tmp_path})
    box.put("/data/test.env", b"canary")
    box.reset()
    assert box.run(SEARCH).value == ["test.env"]
    (tmp_path / "test.env").write_text("the user's canary")
    box.reset()
    assert box.run(SEARCH).value == []
