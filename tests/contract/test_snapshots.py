"""Snapshots and forks, on real guests."""

import asyncio
import enum
import stat
import subprocess
import sys

import pydantic
import pytest

from codeact import ConfigError, File, Policy, Pool, Sandbox, Snapshot, TransferError
from codeact_harness.sandbox.snapshots import task
from tests.support.executors import identify

pytestmark = pytest.mark.any_linux

STATE = """
import collections, dataclasses, decimal, enum, functools, os.path, random, xml.dom.minidom
from os import environ
from random import randint
from time import sleep
rate = 2
def scaled(x): return x * rate
def bump():
    global rate
    rate += 1
@functools.lru_cache(maxsize=7)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def counter():
    n = 0
    def add():
        nonlocal n
        n += 1
    return add, lambda: n
add, count = counter()
class Colour(enum.Enum): RED = 1
@dataclasses.dataclass
class Point:
    x: int
    tags: list = dataclasses.field(default_factory=list)
    def far(self): return self.x * rate
class Named(Point):
    def far(self): return super().far() + 1
    def fail(self): return 1 / 0
Pair = collections.namedtuple("Pair", "a b")
nested = {"rows": (rows := [1]), "point": (p := Named(3)), "colour": Colour.RED}
alias, other, circle = rows, [[rows], p.tags], []
circle.append(circle)
os.makedirs("sub/deep"); os.chdir("sub"); os.symlink("deep/run", "link")
with open("deep/run", "w") as f: f.write("x")
os.chmod("deep/run", 0o751); os.utime("deep/run", (5, 5)); os.chmod("deep", 0o555)
open("helper.py", "w").write("VALUE = 4")
import helper
decimal.getcontext().prec = 5
random.seed(3); random.random()
"""
CHECKS = {
    "rate = 10; scaled(1), p.far(), bump(), rate": (10, 31, None, 11),
    "fib(30), fib.cache_info().maxsize": (832040, 7),
    "add(); add(); count()": 2,
    "rows is alias is nested['rows'] is other[0][0], other[1] is p.tags": (True, True),
    "nested['point'] is p, isinstance(p, Point), circle[0] is circle": (True, True, True),
    "nested['colour'] is Colour.RED, Pair(1, 2).b": (True, 2),
    "dataclasses.asdict(dataclasses.replace(Point(1), x=2))": {"x": 2, "tags": []},
    "os.getcwd(), open('link').read(), os.readlink('link')": ("/tmp/sub", "x", "deep/run"),
    "s = os.stat('link'); s.st_mode & 0o777, s.st_mtime, os.stat('deep').st_mode & 0o777": (
        *(0o751, 5, 0o555),
    ),
    "helper.VALUE, f.closed, xml.dom.minidom.__name__": (4, True, "xml.dom.minidom"),
    "str(decimal.Decimal(1) / 3), environ is os.environ, sleep(0)": ("0.33333", True, None),
    "random.random()": 0.5442292252959519,
    "random.seed(1); a = randint(0, 10**9); random.seed(1); a == randint(0, 10**9)": True,
}
ALTERED = """
import collections, dataclasses, enum, functools, math, os, sys, typing
class Planet(enum.Enum):
    EARTH = HOME = 5.9, 6.3
    def __init__(self, mass, radius): self.mass = mass
class Missing(KeyError):
    def __init__(self, what, where): super().__init__(f"no {what}"); self.where = where
error = Missing("x", 1)
class Recent(collections.OrderedDict):
    def __init__(self, room=1): self.room = room
    def __setitem__(self, key, value):
        super().__setitem__(key, value * 2)
        if len(self) > self.room: self.popitem(last=False)
recent = Recent(2); recent["a"] = recent["b"] = 1
class Wrapper:
    def __init__(self, inner): self.inner = inner
    def __getattr__(self, name): return getattr(self.inner, name)
wrapper, plugins = Wrapper("a"), []
class Base:
    def __init_subclass__(cls, name): plugins.append(name)
class Plugin(Base, name="one"): pass
class Slotted:
    __slots__ = ("__n",)
    def __init__(self): self.__n = 1
    def n(self): return self.__n
slotted, root, Id = Slotted(), functools.cache(math.sqrt), typing.NewType("Id", int)
@functools.singledispatch
def kind(x): return "any"
kind.register(int, lambda x: "int")
try: exec("type Ids = list[Id]")
except SyntaxError: Ids = typing.NewType("Ids", list[Id])
class Row(typing.NamedTuple): n: int
gaps, pair = [math.nan], ([],); same = [pair]
os.makedirs("first"); os.makedirs("last"); sys.path.insert(0, "/tmp/first")
sys.path.append("/tmp/last")
for path in "first/conf.py", "conf.py", "last/colorsys.py", "mine.py":
    with open(path, "w+b") as f: f.write(f"SETTINGS = [{path!r}]".encode())
import colorsys, conf, mine
from mine import SETTINGS
SETTINGS.append(1); os.chdir("last")"""
ALTERED_CHECKS = {
    "Planet.EARTH.mass, Planet['HOME'] is Planet.EARTH": (5.9, True),
    "error.args, error.where": (("no x",), 1),
    "list(recent.items()), recent.room": ([("a", 2), ("b", 2)], 2),
    "wrapper.upper(), slotted.n(), hasattr(slotted, '__dict__')": ("A", 1, False),
    "class Other(Base, name='two'): pass\nplugins": ["one", "two"],
    "root(4), kind(1), kind(''), Id(1), Ids.__name__": (2, "int", "any", 1, "Ids"),
    "math.nan in gaps, same[0][0] is pair[0]": (True, True),
    "conf.SETTINGS, hasattr(colorsys, 'SETTINGS')": (["first/conf.py"], False),
    "SETTINGS, SETTINGS is mine.SETTINGS": (["mine.py", 1], True),
}
BAD = """
import os, signal
class Bad:
    def __init__(self, save="", load=""): self.save, self.load = save, load
    def __reduce__(self):
        exec(self.save)
        return exec, (self.load, {})
before, shared = 1, [2]
"""


def run(box, code):
    result = box.run(code)
    assert result.error is None, result.error.traceback
    return result.value


def test_all_of_the_state_comes_back(sandbox, executor, tmp_path):
    run(box := sandbox(), STATE)
    snapshot = box.snapshot()
    snapshot.save(path := tmp_path / "new" / "state.bin")
    assert snapshot.skipped == {} and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert box.run("rate").step == 2
    with Sandbox(executor, snapshot=Snapshot.load(path)) as other:
        assert {code: run(other, code) for code in CHECKS} == CHECKS
        failed = other.run("p.fail()")
        assert "def fail(self): return 1 / 0" in failed.error.traceback and failed.notes == ()


def check_twice(box, state, checks):
    """Twice, since what was restored must be saved as well again."""
    run(box, state)
    assert box.restore(box.snapshot()) == box.restore(box.snapshot()) == {}
    assert {code: run(box, code) for code in checks} == checks


def test_what_pickle_alone_would_alter(sandbox):
    check_twice(sandbox(), ALTERED, ALTERED_CHECKS)


@pytest.mark.container
@pytest.mark.image_packages
@pytest.mark.long
def test_frames_stay_apart_and_views_together(sandbox):
    state = """
import numpy as np, openpyxl, pandas as pd
raw = pd.DataFrame({"s": ["a"], "t": pd.to_datetime(["2020"]), "n": [1]})
column, clean, renamed = raw["s"], raw.dropna(), raw.rename(columns=str.upper)
flat = np.zeros(1 << 17); windows = [flat[n:] for n in range(20)]
swapped = np.array([1, 2], ">M8[s]"); tail, gaps = swapped[1:], [np.nan]
days = np.array(["2020"], "M8[D]")
book = openpyxl.Workbook(); sheet = book.active"""
    checks = {
        "raw.loc[0, ['s', 'n']] = 'Z', 5; clean.loc[0, 't'] = pd.Timestamp('1999')": None,
        "column[0], raw.t[0].year, int(renamed.N[0]), clean.s[0]": ("a", 2020, 1, "a"),
        "windows[3][0] = 7; float(flat[3]), int(tail.astype(int)[0])": (7, 2),
        "sheet.column_dimensions['A'].width = 20; book.save('b.xlsx'); np.nan in gaps": True,
    }
    check_twice(box := sandbox(max_transfer="4m"), state, checks)
    assert box.run("days").stderr == ""


@pytest.mark.container
def test_a_bad_value_costs_only_those_that_hold_it(sandbox):
    state = """
rows = [{"n": n} for n in range(1000)]; rows[500]["bad"] = Bad(load="1 / 0")
tree = {"data": [1], "bad": Bad(load="1 / 0")}; tree["child"] = {"parent": tree}
good, failed = [row for row in rows if "bad" not in row], rows[500:501]
data, child = tree["data"], tree["child"]"""
    run(box := sandbox(), BAD + state)
    assert set(box.restore(box.snapshot())) == {"rows", "failed", "tree", "child"}
    assert run(box, "len(good), data") == (999, [1])


@pytest.mark.host_kernel
def test_a_snapshot_does_not_cost_the_state_its_memory(sandbox):
    hog = "Bad(save='hog = [str(n) for n in range(10**7)]')"
    box = sandbox(memory="256m")
    run(box, f"{BAD}rows = [{{'n': n}} for n in range(500_000)]; hog = {hog}")
    assert box.snapshot().skipped == {"hog": "there was not enough memory"}
    result = box.run("len(rows)")
    assert (result.value, result.notes) == (500_000, ())


@pytest.mark.container
def test_restoring_leaves_nothing_later(sandbox):
    run(box := sandbox(), "a = [1]; open('kept', 'w').write('1')")
    snapshot = box.snapshot()
    run(box, "a.append(2); b = 2; open('kept', 'w').write('2'); open('later', 'w').close()")
    assert box.restore(snapshot) == {}
    probe = "import os; a, 'b' in dir(), open('kept').read(), os.path.exists('later')"
    assert run(box, probe) == ([1], False, "1", False)
    box.reset()
    assert box.run("a").error.type == "NameError"


def test_what_cannot_be_saved_or_restored_is_named_and_costs_nothing_else(sandbox):
    box = sandbox(max_transfer="200k")
    code = """
lines, log = (n for n in [1]), open("log", "w"); log.write("so far")
holder, broken = [inner := [3], Bad(load="import absent")], [shared, Bad(save="1 / 0")]
sharer, large = {"inner": inner, "shared": shared}, bytes(300_000)
def uses_lines(): return lines if rate else 5
rate = 0; open("large.bin", "wb").write(large); del inner"""
    run(box, BAD + code)
    snapshot = box.snapshot()
    assert set(snapshot.skipped) == {"lines", "log", "broken", "large", "/tmp/large.bin"}
    assert "generator" in snapshot.skipped["lines"] and "max_transfer" in snapshot.skipped["large"]
    missing = box.restore(snapshot)
    assert missing == {
        **snapshot.skipped,
        "holder": "ModuleNotFoundError: No module named 'absent'",
    }
    result = box.run("before, sharer, sharer['shared'] is shared, uses_lines(), open('log').read()")
    assert result.value == (1, {"inner": [3], "shared": [2]}, True, 5, "so far")
    assert all(name in result.notes[0] for name in missing)


@pytest.mark.any_executor
@pytest.mark.parametrize("trouble", ["import os; os._exit(3)", "while True: pass"])
@pytest.mark.long
def test_a_value_that_crashes_or_hangs_as_it_loads(sandbox, monkeypatch, trouble):
    run(box := sandbox(timeout=2), f"{BAD}bad = Bad(load={trouble!r}); after = shared")
    snapshot = box.snapshot()
    monkeypatch.setattr(task, "_LEAST_TIMEOUT", 4 if "while" in trouble else 30)
    assert list(box.restore(snapshot)) == ["bad"]
    assert run(box, "before, after is shared") == (1, True)


@pytest.mark.host_kernel
def test_a_value_that_crashes_as_it_is_saved(sandbox):
    run(box := sandbox(), f"{BAD}bad = Bad(save='os._exit(3)'); after = 2")
    snapshot = box.snapshot()
    assert list(snapshot.skipped) == ["bad"]
    assert "While a snapshot was taken" in box.run("").notes[0]
    box.restore(snapshot)
    crashed = box.run("os._exit(1)")
    assert (crashed.state, run(box, "before + after")) == ("rolled_back", 3)


def test_a_snapshot_that_costs_the_state_says_so(sandbox):
    run(box := sandbox(checkpoints=False), f"{BAD}bad = Bad(save='os._exit(3)')")
    with pytest.raises(TransferError, match="state is lost"):
        box.snapshot()
    assert "gone" in box.run("1").notes[0]


def test_tools_are_the_new_sandboxs(sandbox, executor):
    box = sandbox(tools={"who": lambda: "old", "gone": lambda: 1})
    run(box, "calls, end, taken = [who, gone], final_answer, 1\ndef ask(): return who()")
    tools = {"who": lambda: "new", "taken": lambda: 2}
    with Sandbox(executor, tools=tools) as other:
        assert other.restore(box.snapshot()) == {"taken": "a tool has that name now"}
        assert run(other, "calls[0](), ask(), taken()") == ("new", "new", 2)
        assert "no longer available" in other.run("calls[1]()").error.message
        assert other.run("end(5)").answer.args == (5,)


class Level(enum.Enum):
    HIGH = 1


class Order(pydantic.BaseModel):
    cents: int
    level: Level
    note: File | None = None
    _secret: str = "unset"

    @pydantic.field_validator("cents")
    @classmethod
    def scaled(cls, cents):
        return cents * 100


@pytest.mark.container
def test_stand_ins_regain_their_classes(sandbox, executor):
    order = Order(cents=2, level=Level.HIGH, note=File(name="a", data=b"1"))
    order._secret = "held"
    with Sandbox(executor) as box:
        box.run("", {"order": order})
        snapshot = box.snapshot()
    with Sandbox(executor, snapshot=snapshot) as other:
        back, is_same = other.run("order, order.level is level", {"level": Level.HIGH}).value
    assert (back, back._secret, is_same) == (order, "held", True)


LATER_PROCESS = """
import enum, sys, pydantic
from codeact import Sandbox, Snapshot
class Level(enum.Enum): HIGH = 1
class Unhinted(enum.Enum): ONE = 1
class Item(pydantic.BaseModel): level: Level
class Price(pydantic.BaseModel):
    cents: int
    @pydantic.field_validator("cents")
    def scaled(cls, cents): return cents * 100
def fetch() -> tuple[Item, Price]: return Item(level=Level.HIGH), Price(cents=2)
with Sandbox("pyodide", tools={"fetch": fetch, "one": lambda: Unhinted.ONE}) as box:
    if sys.argv[1] == "save":
        box.run("item, price = fetch(); first = one()")
        box.snapshot().save("state.bin")
    else:
        box.restore(Snapshot.load("state.bin"))
        assert box.run("item").value == fetch()[0]
        assert box.run("item == fetch()[0], first is one(), first").value == (1, 1, Unhinted.ONE)
        print(box.run("final_answer(price)").notes)
"""


@pytest.mark.pyodide
@pytest.mark.long
def test_stand_ins_regain_their_classes_in_a_later_process(executor, tmp_path):
    for mode in ("save", "restore"):
        command = [sys.executable, "-c", LATER_PROCESS, mode]
        said = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    assert b"checking it again would alter it" in said


def test_restoring_changes_no_granted_file(sandbox, tmp_path):
    run(plain := sandbox(), "import os; os.mkdir('out'); open('out/a', 'w').write('scratch')")
    vandal = "import os; open('out/a', 'w').write('x'); os.remove('out/b'); os.mkdir('out/c')"
    run(plain, f"{BAD}bad = Bad(load={vandal!r})")
    for name in "ab":
        (tmp_path / name).write_text("host")
    box = sandbox(write_paths={"/tmp/out": tmp_path})
    assert list(box.restore(plain.snapshot())) == ["/tmp/out/a"]
    result = box.run("sorted(os.listdir('out')), open('out/a').read()")
    assert result.value == (["a", "b"], "host") and "undone" in result.notes[1]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a": "host",
        "b": "host",
    }
    run(box, vandal)
    assert (tmp_path / "a").read_text() == "x" and not (tmp_path / "b").exists()


def test_a_fork_keeps_its_changes_to_write_paths(sandbox, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("host")
    run(box := sandbox(write_paths={"/out": tmp_path}), "import os; os.chdir('/out')")
    run(box, "os.symlink('a', 'link')")
    with box.fork() as fork:
        changed = fork.run("open('a', 'w').write('fork'); os.remove('b'); os.remove('link')")
        assert (
            changed.status == "ok"
            and "not saved" in changed.notes[0]
            and changed.notes[0] in fork.environment.limits
        )
        with fork.fork() as deeper:
            assert run(deeper, "os.listdir(), open('a').read()") == (["a"], "fork")
        assert list(box.restore(fork.snapshot())) == ["/out"]
    run(box, "")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a": "host",
        "b": "host",
    }


@pytest.mark.container
def test_forks_come_from_the_pool(executor):
    async def forks(box):
        await box.arestore(await box.asnapshot())
        return await asyncio.gather(box.afork(), box.afork())

    with Pool(executor, 2) as pool, Sandbox(pool) as box:
        run(box, "n = 1")
        spares = {spare.session.guest.name for spare in pool.wait()._scheduler._spares}
        with box.fork() as fork:
            assert identify(fork) in spares
        for fork in asyncio.run(forks(box)):
            with fork:
                assert run(fork, "n += 1; n") == 2


@pytest.mark.container
@pytest.mark.image_packages
def test_frames_arrays_and_figures(sandbox):
    code = """
import matplotlib.pyplot as plt, numpy as np, pandas as pd, sqlite3
grid = np.arange(6).reshape(2, 3); column = grid[:, 1]
frame = pd.DataFrame({"a": ["x", None], "t": pd.to_datetime([1, 2], utc=True)})
figure, axes = plt.subplots(); (line,) = axes.plot([1]); groups = frame.groupby("a")
mapped, db = np.memmap("m", mode="w+", shape=3), sqlite3.connect(":memory:")
def listing():
    found = !echo hi
    return found
np.random.seed(1)"""
    run(box := sandbox(), code)
    with box.fork() as fork:
        assert fork.run("frame").value.equals(box.run("frame").value)
        probe = "grid[0, 1] = 9; column.tolist(), np.random.rand(), line.axes.figure is figure"
        assert run(fork, probe) == run(box, probe) == ([9, 4], 0.417022004702574, True)
        assert run(fork, "len(groups.size()), list(listing())") == (1, ["hi"])
        assert fork.run("figure").artifacts[0].mime == "image/png"
    assert set(box.snapshot().skipped) == {"mapped", "db"}


@pytest.mark.long
@pytest.mark.host_kernel
def test_a_state_that_fills_most_of_the_memory(sandbox):
    box = sandbox(max_transfer="400m")
    run(box, "import numpy as np; a = b = np.ones(300 << 17); c = {'a': a}")
    assert box.restore(box.snapshot()) == {}
    assert run(box, "int(a.sum()), a is b is c['a']") == (300 << 17, True)


@pytest.mark.container
def test_another_python_restores_what_it_can(sandbox):
    code = """
import dataclasses, numpy as np
@dataclasses.dataclass
class Generated: x: int
class Plain:
    def twice(self, n): return [n * rate for _ in (lambda: "ab")()]
rate, array, plain = 2, np.ones(2), Plain()"""
    run(box := sandbox(), code)
    with Sandbox("pyodide") as other:
        missing = other.restore(box.snapshot())
        assert set(missing) == {"np", "array", "Generated"} | {
            name for name in missing if name.startswith("the state of numpy")
        }
        assert "another version of Python" in missing["Generated"]
        result = other.run("rate = 3; plain.twice(2)")
        assert result.value == [6, 6]
        assert f"other versions: Python {box.environment.python}" in result.notes[1]


@pytest.mark.container
def test_limits_and_wrong_arguments(sandbox, executor):
    run(box := sandbox(), "data = bytes(5000)")
    snapshot = box.snapshot()
    with pytest.raises(TransferError, match="max_transfer is 2 KiB"):
        Sandbox(executor, policy=Policy(max_transfer="2k"), snapshot=snapshot)
    with pytest.raises(ConfigError, match=r"Snapshot\.load"):
        box.restore("state.bin")
    assert run(box, "len(data)") == 5000
