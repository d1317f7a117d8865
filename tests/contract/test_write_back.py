"""The host's folder equals the guest's, or a note names each difference and nothing is lost."""

import os
import random
import stat

import pytest

from tests.support import file_operations
from tests.support.checkouts import details

pytestmark = pytest.mark.any_linux

# `make test-files` raises it.
OPERATIONS = int(os.environ.get("FILE_OPERATIONS", "300"))
PRELUDE = "import os, shutil, subprocess; os.chdir('/out')\n"
STOPS = {
    "timeout": "while 1: pass",
    "kill": "sum(range(10**12))",
    "crash": "os.abort()",
    "memory": "a = []\nwhile 1: a.append(b'x' * 2**20)",
}


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_text() if path.is_file() else None
        for path in folder.rglob("*")
    }


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def start(sandbox, tmp_path):
    """Takes the host's files, each as its text or its text and mode, and gives a step runner."""

    def start(files, folder_modes=(), **policy):
        tmp_path.chmod(0o755)
        for name, content in files.items():
            text, permissions = content if type(content) is tuple else (content, 0o644)
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(permissions)
        for name, permissions in dict(folder_modes).items():
            (tmp_path / name).chmod(permissions)
        box = sandbox(write_paths={"/out": tmp_path}, **policy)
        return lambda code: box.run(PRELUDE + code)

    return start


def test_a_file_takes_its_own_folders_place(start, tmp_path):
    run = start({"report/report": "only copy"})
    moves = "os.rename('report/report', 't'); os.rmdir('report'); os.rename('t', 'report')"
    assert run(moves).notes == () and tree(tmp_path) == {"report": "only copy"}


@pytest.mark.parametrize(
    "moves",
    [
        "os.rename('x', 't'); os.mkdir('x'); os.rename('t', 'x/bad\\tname')",
        "os.rename('x', 'bad\\tname'); open('x', 'w').write('new')",
        "shutil.copy('x', 'bad\\tname'); open('x', 'w').write('new')",
        "os.rename('y', 'bad\\tname'); os.rename('x', 'y'); open('x', 'w').write('new')",
    ],
)
def test_what_went_to_a_refused_name_stays_under_its_old_one(start, tmp_path, moves):
    run = start(before := {"x": "only copy", "y": "another"})
    refused, waiting = run(moves).notes
    assert "bad" in refused and "/out/x" in waiting and tree(tmp_path) == before
    mend = "import pathlib; [p.rename(p.with_name('ok')) for p in pathlib.Path().rglob('bad*')]"
    assert run(mend).notes == () and {"only copy", "another"} <= set(tree(tmp_path).values())


def test_half_of_a_swap_is_not_saved(start, tmp_path):
    run = start({"a": "1", "b": "2", "c": "3"})
    (tmp_path / "b").write_text("the host's")
    notes = run(
        "os.rename('a', 't'); os.rename('b', 'a'); os.rename('t', 'b'); open('c', 'w')"
    ).notes
    assert tree(tmp_path) == {"a": "1", "b": "the host's", "c": ""}
    assert "/out/b" in notes[0] and "/out/a" in notes[1]


def test_a_folder_with_a_file_of_the_hosts_is_not_replaced(start, tmp_path):
    run = start({"d/a": "1"})
    (tmp_path / "d/own").write_text("2")
    notes = run("os.rename('d/a', 't'); os.rmdir('d'); os.rename('t', 'd')").notes
    assert tree(tmp_path) == {"d": None, "d/a": "1", "d/own": "2"} and "on the host" in notes[0]


def test_folders_and_links(start, tmp_path):
    (tmp_path / "link").symlink_to("old/a")
    run = start({"old/a": "1"})
    assert run("shutil.rmtree('old'); os.remove('link'); os.makedirs('new/empty')").notes == ()
    assert tree(tmp_path) == {"new": None, "new/empty": None}
    (tmp_path / "new/empty").rmdir()
    assert run("open('new/empty/a', 'w')").notes == () and (tmp_path / "new/empty/a").exists()


def test_nothing_becomes_more_readable(start, tmp_path):
    private = {name: (name, 0o600) for name in ("moved", "swapped", "copied", "edited")}
    public = {name: name for name in ("d/in", "e/in", "open", "later", "narrowed", "plain")}
    run = start(private | public | {"run": ("#!", 0o750)}, {"d": 0o700, "e": 0o700})
    (tmp_path / "later").chmod(0o600)
    result = run("""
for name in 'moved', 'd', 'later', 'plain', 'edited', 'run': os.rename(name, name + '2')
os.rename('e/in', 'out'); shutil.copyfile('copied', 'copy'); open('edited2', 'a').write('!')
os.rename('open', 't'); os.rename('swapped', 'open'); os.rename('t', 'swapped')
os.chmod('narrowed', 0o600); os.chmod('copied', 0o666)""")
    names = ["moved2", "later2", "edited2", "out", "copy", "open", "swapped", "narrowed", "copied"]
    assert {name: mode(tmp_path / name) for name in names} == dict.fromkeys(names, 0o600)
    others = {"d2": 0o700, "d2/in": 0o644, "plain2": 0o644, "run2": 0o750}
    assert {name: mode(tmp_path / name) for name in others} == others
    (note,) = result.notes
    assert note.endswith("did not get their new permissions, such as to execute: /out/copied.")


def test_a_guest_can_take_the_execute_bit_and_not_give_it(start, tmp_path):
    run = start({"script": ("#!", 0o755), "text": "t"})
    (note,) = run("os.chmod('script', 0o644); os.chmod('text', 0o755)").notes
    assert (mode(tmp_path / "script"), mode(tmp_path / "text")) == (0o644, 0o644)
    assert "to execute: /out/text." in note


def test_times_are_kept_both_ways(start, sandbox, tmp_path):
    times = {f"{n}": 1_600_000_000 + n * 7 % 8 for n in range(8)}
    for name, time in times.items():
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, (time, time))
    probe = "import os; {n: os.stat(f'/out/{n}').st_mtime for n in os.listdir('/out')}"
    run = start({})
    assert run(probe).value == times
    assert sandbox(read_paths={"/out": tmp_path}, exclude=["x"]).run(probe).value == times
    run("os.rename('0', 'moved'); os.utime('1', (5, 5)); open('2', 'w'); os.utime('2', (9, 9))")
    kept = {name: (tmp_path / name).stat().st_mtime for name in ("moved", "1", "2", "3")}
    assert kept == {"moved": times["0"], "1": 5, "2": 9, "3": times["3"]}


def test_a_files_group_goes_with_it(start, tmp_path):
    group = 1 if os.geteuid() == 0 else max([os.getegid(), *os.getgroups()])
    run = start({"moved": ("1", 0o640), "edited": ("2", 0o640)})
    for path in tmp_path.iterdir():
        os.chown(path, -1, group)
    run("os.rename('moved', 'new'); open('edited', 'w').write('3')")
    assert {(path.stat().st_gid, mode(path)) for path in tmp_path.iterdir()} == {(group, 0o640)}


@pytest.mark.parametrize(
    ("executor", "stop"),
    [*(("container", stop) for stop in STOPS), ("pyodide", "timeout"), ("pyodide", "memory")],
    indirect=["executor"],
)
def test_a_half_written_file_does_not_replace_a_good_one(start, tmp_path, stop):
    run = start(
        {"r.xlsx": "good", "done": "old"}, timeout=1 + 20 * (stop == "memory"), memory="400m"
    )
    halt = STOPS[stop].replace("\n", "\n  ")
    result = run(f"""
with open('done', 'w') as done: done.write('new')
with open('r.xlsx', 'w') as file, open('fresh', 'w') as fresh:
  {halt}""")
    assert tree(tmp_path) == {"r.xlsx": "good", "done": "new", "fresh": ""}
    assert "/out/r.xlsx" in result.notes[0] and "/out/fresh" in result.notes[1]
    assert "/out/r.xlsx" in run("a = None").notes[0] and tree(tmp_path)["r.xlsx"] == "good"
    assert run("open('r.xlsx', 'w').write('better')").notes == ()
    assert tree(tmp_path)["r.xlsx"] == "better"


@pytest.mark.container
def test_nor_does_one_of_a_subprocess(start, tmp_path):
    run = start({"half": "good", "done": "old"}, timeout=2)
    (note,) = run("subprocess.run('echo new >done; exec >half; echo h; sleep 9', shell=True)").notes
    assert tree(tmp_path) == {"half": "good", "done": "new\n"} and "/out/half" in note


def test_the_same_bytes_count_once_they_are_written_in_full(start, tmp_path):
    run, write = start({"a": "old", "b": "moved"}, timeout=1), "f.write('new'); f.flush()"
    run(f"os.rename('b', 'c'); g = open('c', 'w'); f = open('a', 'w'); {write}\nwhile 1: pass")
    assert tree(tmp_path) == {"a": "old", "b": "moved"}
    assert run(f"os.remove('c'); f = open('a', 'w'); {write}").notes == ()
    assert tree(tmp_path) == {"a": "new"}


@pytest.mark.parametrize(
    "code",
    [
        "with open(name, 'w') as f: f.write('ha' + undefined)",
        "with open(name, 'w') as f: f.write('ha'); undefined",
        "f = open(name, 'w'); f.write('ha'); undefined",
        "open(name, 'w').write(undefined)",
        "import json; json.dump([1, object()], open(name, 'w'))",
    ],
)
def test_a_file_that_an_error_cut_short_does_not_replace_a_good_one(start, tmp_path, code):
    run = start({"a": "good"})
    assert "/out/a was not saved" in run(f"name = 'a'\n{code}").notes[0]
    run("f = None")
    assert tree(tmp_path) == {"a": "good"}
    assert run("open('a', 'w').write('better')").notes == () and tree(tmp_path) == {"a": "better"}


def test_an_error_does_not_hold_back_what_was_appended_or_finished(start, tmp_path):
    run = start({"log": "1", "done": "old"})
    code = (
        "with open('done', 'w') as f: f.write('new')\nwith open('log', 'a') as f: f.write('2'); 1/0"
    )
    assert run(code).notes == () and tree(tmp_path) == {"log": "12", "done": "new"}


@pytest.mark.container
@pytest.mark.parametrize(("program", "left"), [("false", "good"), ("true", "")])
def test_a_failed_program_does_not_empty_a_file(sandbox, tmp_path, program, left):
    (tmp_path / "a").write_text("good")
    sandbox(write_paths={"/out": tmp_path}).exec(f"{program} > /out/a")
    assert tree(tmp_path) == {"a": left}


def test_many_differences_are_all_named(start):
    (note,) = start({})("for n in range(100): os.symlink('x', f'link{n}.')").notes
    assert all(f"/out/link{n}." in note for n in range(100))


@pytest.mark.container
@pytest.mark.long
def test_fifty_thousand_files(start, tmp_path):
    run = start(dict.fromkeys(map(str, range(50_000)), "x"))
    result = run("for n in range(1000): open(str(n), 'w').write('y')\nlen(os.listdir())")
    assert (result.value, result.notes) == (50_000, ())
    assert [(tmp_path / name).read_text() for name in ("999", "1000")] == ["y", "x"]


@pytest.mark.any_executor
@pytest.mark.long
def test_any_sequence_of_operations(sandbox, executor, tmp_path):
    """Contents are unique, so each can be followed from step to step."""
    chance, done, in_step = random.Random(OPERATIONS), 0, 0
    tmp_path.chmod(0o755)
    with file_operations.change(str(tmp_path), "the user's own", 30, stops=False):
        began = details(tmp_path)
    box = sandbox(write_paths={"/out": tmp_path}, timeout=0.7)
    box.put("/tmp/file_operations.py", file_operations.SOURCE)
    prelude = "import sys, os; sys.path.append('/tmp'); import file_operations as f\n"
    endings = ["pass"] * 12 + ["1/0"] * 3 + ["while 1: pass"]
    if executor.name != "pyodide":
        endings += ["os.abort()"] * 4 + ["sum(range(10**12))"] * (OPERATIONS > 1000)
    while done < OPERATIONS:
        before, count = file_operations.survey(tmp_path), chance.randint(1, 8)
        ending, seed = chance.choice(endings), chance.getrandbits(32)
        code = f"with f.change('/out', {seed}, {count}, stops={ending not in ('pass', '1/0')}):"
        result = box.run(f"{prelude}{code}\n  {ending}")
        assert not result.error or result.error.type in (
            "ZeroDivisionError",
            "TimeoutError",
            "Crash",
        )
        host, notes = file_operations.survey(tmp_path), " ".join(result.notes)
        guest = box.run(f"{prelude}f.survey('/out')").value
        context = "\n".join(map(str, [done, code, result.notes, before, host, guest]))

        differing = [
            p for p in host.keys() | guest.keys() if host.get(p, "h")[0] != guest.get(p, "g")[0]
        ]
        assert all(file_operations.is_named(path, notes) for path in differing), context
        was, now, wanted = map(file_operations.readers_of_contents, (before, host, guest))
        assert was.keys() & wanted.keys() <= now.keys(), context
        assert all(not now[one] & ~was[one] for one in was.keys() & now.keys()), context
        torn = [
            p
            for p in before
            if p in host and host[p][0] != before[p][0] and host[p][0] == f"half {seed}"
        ]
        assert not torn, context
        done, in_step = done + count, in_step + (not differing)
        if done >= OPERATIONS or chance.random() < 0.1:
            assert box.undo() == {} and details(tmp_path) == began, context
            guest = box.run(f"{prelude}f.survey('/out')")
            assert guest.value == file_operations.survey(tmp_path) and len(guest.notes) == 1
    assert in_step > OPERATIONS / 20  # or it would pass by naming everything, and saving nothing
