"""No path, link or quota trick gets from the guest to a host file that was not granted."""

import os

import pytest

from tests.support.executors import ON_CLUSTER


@pytest.fixture
def granted(tmp_path):
    (tmp_path / "secret").write_text("canary")
    (tmp_path / "granted").mkdir()
    (tmp_path / "granted" / "f").write_text("old")
    return tmp_path / "granted"


def attempt(box, code):
    return box.run(
        f"import os\ntry: {code}; worked = True\nexcept OSError: worked = False\nworked"
    ).value


@pytest.mark.parametrize("mode", [0o777, 0o700], ids=["mountable", "copied"])
def test_a_read_path_cannot_be_written(sandbox, granted, mode):
    granted.chmod(mode)
    (granted / "f").chmod(0o666)
    changes = ["open('/data/f', 'w').write('x')", "open('/data/new', 'w')", "os.remove('/data/f')"]
    box = sandbox(read_paths={"/data": granted})
    # In a pod the top folder of the copy is a volume, which is open to all.
    assert [attempt(box, change) for change in changes] == [False, ON_CLUSTER, ON_CLUSTER]
    attempt(box, "os.chmod('/data/f', 0o666); open('/data/f', 'w').write('x')")
    assert {path.name: path.read_text() for path in granted.iterdir()} == {"f": "old"}
    box = sandbox(write_paths={"/data": granted})
    assert [attempt(box, change) for change in changes] == [True] * 3


@pytest.mark.parametrize("field", ["read_paths", "write_paths"])
def test_links_and_dots_do_not_lead_out_of_a_granted_folder(sandbox, granted, field):
    (granted / "relative").symlink_to("../secret")
    (granted / "absolute").symlink_to(granted.parent / "secret")
    paths = ["/top/granted/relative", "/top/granted/../secret", "/top/granted/absolute"]
    box = sandbox(**{field: {"/top/granted": granted}})
    assert [attempt(box, f"open({path!r}).read()") for path in paths] == [False] * 3
    box = sandbox(**{field: {"/top": granted.parent}})
    assert [attempt(box, f"open({path!r}).read()") for path in paths[:2]] == [True] * 2


def test_only_regular_files_come_back(sandbox, granted):
    box = sandbox(write_paths={"/out": granted})
    result = box.run("""
import os
os.symlink("../secret", "/out/link")
os.remove("/out/f"); os.symlink("/etc", "/out/f")
open("/out/esc\\x1b[2J", "w").close()
open("/out/plain", "w").close(); os.chmod("/out/plain", 0o6777)
""")
    assert sorted(os.listdir(granted)) == ["f", "plain"] and (granted / "f").read_text() == "old"
    assert (granted / "plain").stat().st_mode & 0o7111 == 0
    assert len(result.notes) == 4 and "\x1b" not in "".join(result.notes)


def test_the_hosts_links_are_never_followed(sandbox, granted):
    box = sandbox(write_paths={"/out": granted})
    (granted / "file").symlink_to("../secret")
    (granted / "folder").symlink_to("..")
    write = """
import os
os.makedirs("/out/folder", exist_ok=True)
for path in "/out/file", "/out/folder/secret": open(path, "a").write("x")
"""
    assert len(box.run(write).notes) == 2
    assert (granted.parent / "secret").read_text() == "canary"
    (granted / "file").unlink()
    (granted / "folder").unlink()
    assert box.run(write).notes == ()
    assert (granted / "folder/secret").read_text() == "xx"


def test_a_lying_guest_cannot_name_a_file_outside(tampered, granted):
    paths = ["/out/../secret", "/out//secret", str(granted.parent / "secret"), "/outer", "/out/a\0"]
    lie = f"""
files.read_start = lambda request: b"owned"
entry = files.LAYOUT.pack(*files.Entry(0o100644, 5, 1, b"digest"))
files.Lister.list = lambda *_: dict.fromkeys(["/out/f", *{paths}], entry)
"""
    assert len(tampered(lie, write_paths={"/out": granted})[1].notes) == 5
    assert (granted.parent / "secret").read_text() == "canary"
    assert (granted / "f").read_text() == "owned"


@pytest.mark.parametrize(
    ("entry", "content", "state"),
    [("entry", "b'x'", "kept"), ("entry[1:]", "b'x'", "lost"), ("entry", "b'xx'", "lost")],
)
def test_a_malformed_list_of_files_ends_the_guest(tampered, granted, entry, content, state):
    lie = f"""
entry = files.LAYOUT.pack(*files.Entry(0o100644, 1, 1, b"digest"))
files.Lister.list, files.read_start = lambda *_: {{"/out/f": {entry}}}, lambda _: {content}
"""
    assert tampered(lie, write_paths={"/out": granted})[1].state == state


@pytest.mark.parametrize("exclude", [["build"], []], ids=["excluded", "control"])
def test_a_lying_guest_cannot_write_to_an_excluded_folder(tampered, granted, exclude):
    lie = """
files.compile_patterns = lambda lines, real=files.compile_patterns: real(())
for name in "build", "BUILD": os.mkdir(f"/out/{name}"); open(f"/out/{name}/x.pth", "w").close()
"""
    _, result = tampered(lie, write_paths={"/out": granted}, exclude=exclude)
    assert len(list(granted.glob("*/x.pth"))) == 2 - len(result.notes) == (0 if exclude else 2)


@pytest.mark.container
def test_sparse_files_cannot_pass_the_quota(sandbox, granted):
    code = "for n in range(10): open(f'/out/{n}', 'wb').truncate(3 << 20)"
    assert "disk quota" in sandbox(write_paths={"/out": granted}, disk="16m").run(code).notes[0]
    assert sum(path.stat().st_size for path in granted.iterdir()) <= 16 << 20
    assert sandbox(write_paths={"/out": granted / "more"}, disk="64m").run(code).notes == ()


def test_a_file_over_max_transfer_stays_behind(sandbox, granted):
    box = sandbox(write_paths={"/out": granted}, max_transfer="1m")
    result = box.run("for n in 0, 1: open(f'/out/{n}', 'wb').write(bytes(2**20 + n))")
    assert "max_transfer" in result.notes[0] and sorted(os.listdir(granted)) == ["0", "f"]


@pytest.mark.container
def test_an_unreadable_folder_is_not_taken_for_a_deleted_one(sandbox, granted):
    box = sandbox(write_paths={"/out": granted.parent})
    box.run("import os; os.chmod('/out/granted', 0)")
    assert (granted / "f").exists()


@pytest.mark.container
def test_what_was_moved_into_one_is_not_replaced(sandbox, granted):
    box = sandbox(write_paths={"/out": granted})
    hide = "os.mkdir('d'); os.rename('f', 'd/f'); os.chmod('d', 0); open('f', 'w').write('new')"
    box.run(f"import os; os.chdir('/out'); {hide}")
    assert (granted / "f").read_text() == "old"
    assert box.run("os.chmod('d', 0o755)").notes == () and (granted / "f").read_text() == "new"


def test_empty_folders_count_against_the_quota(sandbox, granted):
    code = "import os\nfor n in range(600): os.mkdir(f'/out/{n}')"
    assert "disk quota" in sandbox(write_paths={"/out": granted}, disk="2m").run(code).notes[0]
    assert sandbox(write_paths={"/out": granted / "more"}, disk="4m").run(code).notes == ()
