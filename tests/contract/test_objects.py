"""A model or a dataclass is validated once: when it is made, and when a guest changes it."""

import dataclasses
import gc
import ipaddress
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from fractions import Fraction
from typing import Annotated, Generic, NamedTuple, TypeVar

import pydantic
import pytest

from codeact import CodeAct, InputField, OutputField, Signature, TransferError, load_run
from codeact.testing import ScriptedLM
from tests.support.frames import FRAME
from tests.support.model_server import python

pytestmark = pytest.mark.any_linux

ID = 1234567890123456789
T = TypeVar("T")


class Item(pydantic.BaseModel):
    name: str = "tea"
    price: int
    count: int = pydantic.Field(1, gt=0)
    total: int = 0
    tags: set[str] = set()
    raw: pydantic.Json[list[int]] | None = None
    _token: str = "none"

    @pydantic.field_validator("price")
    @classmethod
    def in_cents(cls, price):
        return price * 100

    @pydantic.model_validator(mode="after")
    def add_up(self):
        vars(self)["total"] = self.price * self.count
        return self


class Scaled(pydantic.BaseModel):
    name: str = ""
    price: int

    @pydantic.model_validator(mode="after")
    def in_cents(self):
        self.price *= 100
        return self


class Span(pydantic.BaseModel, frozen=True):
    start: int
    end: int

    @pydantic.field_validator("end")
    @classmethod
    def after_start(cls, end, info):
        assert end > info.data["start"], "it ends too early"
        return end


@dataclasses.dataclass
class Line:
    price: int
    name: str = ""
    _key: str = dataclasses.field(init=False, default="")

    def __post_init__(self):
        self.price *= 100
        self.label, self._key = f"{self.price} cents", "canary"


@dataclasses.dataclass
class Box(Generic[T]):
    content: T


@dataclasses.dataclass
class Bill:
    items: list[str]
    note: str = None
    id: str = dataclasses.field(init=False)

    def __post_init__(self):
        self.id = uuid.uuid4().hex
        self.items += ["fee"] * (self.note == "late")


@dataclasses.dataclass
class Seeded:
    n: int
    seed: dataclasses.InitVar[int] = 1


Prices = pydantic.RootModel[list[Annotated[int, pydantic.AfterValidator(lambda n: n * 100)]]]


class Point(NamedTuple):
    x: int


class Everything(pydantic.BaseModel):
    url: pydantic.HttpUrl
    database: pydantic.PostgresDsn
    when: datetime
    size: pydantic.ByteSize
    address: pydantic.IPvAnyAddress
    network: ipaddress.IPv6Network
    pattern: re.Pattern
    share: Fraction
    point: Point
    groups: defaultdict[str, list[int]]
    key: pydantic.SecretStr


def an_item():
    item = Item(price=2, raw="[1]", tags=set("abcdefgh"))
    item._token = "canary"
    return item


VALUES = [an_item, lambda: Scaled(price=2), lambda: Line(2), lambda: pydantic.RootModel[int](2)]


@pytest.mark.parametrize("make", VALUES)
def test_an_unchanged_value_comes_back_equal(box, make):
    back = box.run("import copy; [v, {'in': copy.deepcopy(v)}]", {"v": make()}).value
    assert back == [make(), {"in": make()}] and vars(back[0]) == vars(make())
    if isinstance(back[0], pydantic.BaseModel):
        assert back[0].model_dump(exclude_unset=True) == make().model_dump(exclude_unset=True)


def test_so_it_does_through_hints_in_inputs_tools_answers_and_records(executor, tmp_path):
    class Task(Signature):
        item: Item = InputField()
        scaled: Scaled = InputField()
        line: Line = InputField()
        answer: tuple[Item, Scaled, Line, Item] = OutputField()

    def echo(item: Item, scaled: Scaled, line: Line):
        return item, scaled, line, an_item()

    lm = ScriptedLM([python("got = echo(item, scaled, line)"), python("final_answer(got)")])
    agent = CodeAct(Task, [echo], lm=lm, executor=executor, record=tmp_path / "run")
    answer = agent(item=an_item(), scaled=Scaled(price=2), line=Line(2)).answer
    assert answer == (an_item(), Scaled(price=2), Line(2), an_item())
    assert [one.price for one in load_run(tmp_path / "run").prediction.answer] == [200] * 4


def test_what_is_private_is_not_sent_and_outlives_the_sandbox(sandbox):
    box = sandbox(tools=[an_item])
    look = "'canary' in repr([v.__reduce_ex__(2) for v in (an_item(), line)])"
    assert box.run(look, {"line": Line(1)}).value is False
    assert box.run(look, {"line": Line(1, "canary")}).value is True
    result = box.run("an_item()")
    box.close()
    gc.collect()
    assert result.value._token == "canary"


def test_a_change_is_validated_and_the_other_fields_are_left_alone(box):
    item = box.run("v.count = '3'; v", {"v": an_item()}).value
    assert (item.price, item.count, item.total, item.raw) == (200, 3, 600, [1])
    assert item.model_fields_set == {"price", "raw", "tags", "count"} and item._token == "none"
    assert box.run("v.price = 3; v").value.price == 300
    assert box.run("type(v)(price=4)").value == Item(price=4)
    assert box.run("v.model_copy(update={'count': 2})", {"v": an_item()}).value.total == 400
    bill = box.run("v.items.append('b'); v", {"v": (sent := Bill(["a"]))}).value
    assert (bill.items, bill.id) == (["a", "b"], sent.id)
    assert box.run("import dataclasses; dataclasses.replace(v, items=[])").value.note is None
    line = box.run("v.price = 3; v", {"v": Line(1)}).value
    assert (line.price, line.label) == (300, "300 cents")


@pytest.mark.parametrize(
    ("make", "change", "reason"),
    [
        (an_item, "v.count = 0", "greater than 0"),
        (an_item, "del v.price", "price: Field required"),
        (an_item, "v.prise = 1", "no field 'prise'"),
        (an_item, "v.count = 0; v.__codeact_seal__ = bytes(200)", "greater than 0"),
        (an_item, "v.count, v.total = v.total, v.count; v.name = v.count", "valid string"),
        (lambda: Span(start=1, end=2), "v.start = 5", "ends too early"),
        (lambda: Line(1), "v.price = 'x'", "valid integer"),
        (lambda: Line(1), "del v.price", "price: Field required"),
        (lambda: Line(1), "v._key = 'mine'", "no field '_key'"),
        (lambda: Line(1), "v.name = 'new'", "would also alter price"),
        (lambda: Bill([]), "v.note = 'late'", "would also alter items"),
        (lambda: Prices([1]), "v.root.append(2)", "would also alter root"),
        (lambda: Seeded(1, 5), "v.n = 2", "InitVar"),
        (lambda: Scaled(price=1), "v.name = 'new'", "would also alter price"),
    ],
)
def test_a_bad_change_is_refused(box, make, change, reason):
    with pytest.raises(TransferError, match=reason):
        _ = box.run(f"{change}; v", {"v": make()}).value


def test_one_objects_seal_does_not_vouch_for_anothers_fields(box):
    both = {"a": Span(start=1, end=2), "b": Span(start=8, end=9)}
    with pytest.raises(TransferError, match="ends too early"):
        _ = box.run("a.start = b.start; a.__codeact_seal__ = b.__codeact_seal__; a", both).value


def test_a_generic_dataclass_is_held_to_its_hint(sandbox):
    def unpack(box: Box[int]):
        return box.content

    box = sandbox(tools=[unpack])
    assert box.run("unpack(v)", {"v": Box(1)}).value == 1
    assert "valid integer" in box.run("v.content = 'x'; unpack(v)").error.message


def test_all_that_validation_makes_can_cross(executor):
    class Task(Signature):
        when: datetime = InputField()
        numbers: Iterable[int] = InputField()
        url: pydantic.HttpUrl = InputField()
        given: Everything = InputField()
        back: Everything = OutputField()
        seen: list = OutputField()

    given = {
        "url": "https://a.test",
        "database": "postgres://a.test/db",
        "size": "1KiB",
        "when": "2024-05-01T10:00:00+02:00",
        "address": "10.0.0.1",
        "network": "fd00::/8",
        "pattern": "a+",
        "share": "1/3",
        "point": [1],
        "groups": {"a": [1]},
        "key": "canary",
    }
    code = """final_answer(given, [when, sum(numbers), url + "x", given.size + 1, given.point.x,
        given.pattern.match("aab")[0], given.groups.default_factory(), vars(given.key)])"""
    agent = CodeAct(Task, lm=ScriptedLM([python(code)]), executor=executor)
    got = agent(when="2024-05-01T10:00:00Z", numbers=["1", 2], url="https://a.test", given=given)
    when = datetime(2024, 5, 1, 10, tzinfo=UTC)
    assert got.seen == [when, 3, "https://a.test/x", 1025, 1, "aa", [], {}]
    assert got.back == Everything(**given) and type(got.back.size) is pydantic.ByteSize


@pytest.mark.container
def test_numpy_in_a_guests_arguments_changes_and_answers(executor):
    def look_up(id: int, span: Span):
        return [id, span.end]

    code = f"""import numpy as np; n = np.int64({ID}); span = get(); span.end = n
final_answer(np.array([n, *look_up(n, span)]))"""
    tools = {"look_up": look_up, "get": lambda: Span(start=1, end=2)}
    agent = CodeAct("-> ids: list[int]", tools, lm=ScriptedLM([python(code)]), executor=executor)
    assert agent().ids == [ID] * 3


@pytest.mark.container
def test_a_frame_in_a_field_counts_as_unchanged(box):
    @dataclasses.dataclass
    class Table:
        rows: object

        def __post_init__(self):
            made.append(self)

    made = []
    for rows in FRAME, FRAME.iloc[1:], FRAME.iloc[::2]:
        assert box.run("v", {"v": Table(rows)}).value.rows.equals(rows)
    assert len(made) == 3
