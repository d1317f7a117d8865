"""Files and images as inputs and outputs, with scripted words and a real guest."""

import base64
import io
import json
import pickle
from typing import NewType

import pydantic
import pytest
from PIL import Image
from typing_extensions import TypeAliasType

from codeact import (
    CodeAct,
    ConfigError,
    File,
    InputField,
    ModelError,
    OutputField,
    Policy,
    Predict,
    ReAct,
    Sandbox,
    Signature,
    SignatureError,
    TransferError,
    load_run,
)
from codeact.cli import main, options
from codeact.testing import ScriptedLM
from codeact_harness.file import from_image
from codeact_proto import codec
from tests.support.model_server import python

pytestmark = pytest.mark.any_executor

NOTE = File(name="note.txt", data=b"hello")
WRITE = "open('out.txt', 'w').write(open(doc).read().upper())\n"
PLOT = "import matplotlib.pyplot as plt; figure, axes = plt.subplots(); axes.plot([1])\n"


class Job(pydantic.BaseModel):
    doc: File
    extra: list[File] = []


class Jobs(Signature):
    job: Job = InputField()
    done: Job = OutputField()


def agent(signature, executor, *steps, vision=False, **arguments):
    lm = ScriptedLM(step if step.startswith("{") else python(step) for step in steps)
    lm.vision = vision
    return CodeAct(signature, lm=lm, executor=executor, **arguments), lm


def attached(message):
    urls = [part["image_url"]["url"] for part in message["content"][1:]]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


@pytest.mark.parametrize("isolation", ["run", "step"])
def test_a_file_goes_in_and_one_comes_out(executor, tmp_path, isolation):
    (tmp_path / "Ünï code.csv").write_bytes(b"a,b")
    steps = "final_answer('out.txt')", f"{WRITE}final_answer('out.txt')"
    run, lm = agent("doc: File -> report: File", executor, *steps, isolation=isolation)
    prediction = run(doc=File(tmp_path / "Ünï code.csv"))
    assert prediction.report == File(name="out.txt", data=b"A,B") and prediction.images == []
    system, task = (message["content"] for message in lm.calls[0])
    assert "give the path of a file" in system and "Ünï code.csv: 3 bytes, text/csv" in task
    assert (
        "rejected: report" in (told := prediction.history[0].observation) and "No such file" in told
    )


def test_the_path_that_the_model_is_told_is_the_variable(executor):
    run, lm = agent("docs -> answer", executor, "final_answer([(p, open(p).read()) for p in docs])")
    found = run(docs=[NOTE, File(name="note.txt", data=b"other")]).answer
    assert [text for _, text in found] == ["hello", "other"]
    assert repr([path for path, _ in found]) in lm.calls[0][1]["content"]


def test_a_file_is_found_from_the_steps_folder_and_need_not_be_closed(executor):
    code = """import os, pathlib
open('a', 'w').write('wrong'); os.mkdir('sub'); os.chdir('sub')
f = open('a', 'w'); f.write('right')
final_answer(['a', pathlib.Path('/tmp/a')], None)"""
    prediction = agent("-> some: list[File], none: File | None", executor, code)[0]()
    assert [file.data for file in prediction.some] == [b"right", b"wrong"]


def test_files_in_a_model(executor):
    change = "job.doc = '/etc/passwd'; final_answer(job)"
    afresh = "open('b', 'w').write('2'); final_answer({'doc': 'b', 'extra': [job.extra[0]]})"
    job = Job(doc=NOTE, extra=[NOTE])
    assert agent(Jobs, executor, "final_answer(job)")[0](job=job).done == job
    prediction = agent(Jobs, executor, change, afresh)[0](job=job)
    assert "final_answer was ignored" in prediction.history[0].observation
    assert prediction.done == Job(doc=File(name="b", data=b"2"), extra=[NOTE])


def test_a_path_alone_grants_nothing(executor, tmp_path):
    (secret := tmp_path / "secret").write_text("key")
    for given in (secret, str(secret)):
        with pytest.raises(SignatureError, match="a path alone grants nothing"):
            agent("doc: File -> answer", executor)[0](doc=given)

    def read(doc: File) -> bytes:
        return doc.data

    steps = "read(str(path))", "final_answer(path)", "final_answer(fetch())"
    tools = {"read": read, "fetch": lambda: File(secret)}
    prediction = agent("path -> out: File", executor, *steps, tools=tools)[0](path=secret)
    assert "is no file" in prediction.history[0].observation
    assert "No such file" in prediction.history[1].observation
    assert prediction.out.data == b"key"


def test_a_tool_takes_a_file_of_the_guests_by_its_path(executor):
    def show(first: File, label: str, *, rest: dict[str, list[File]] | None = None) -> list:
        return [(file.name, file.data) for file in (first, *(rest or {}).get("a", ()))] + [label]

    with Sandbox(executor, tools=[show], policy=Policy(max_transfer="1m")) as box:
        box.put("a", b"1")
        box.put("in/b", b"2")
        box.put("large", bytes(600_000))
        assert box.run("show('a', 'a')").value == [("a", b"1"), "a"]
        by_name = (
            "import pathlib; await show(label='', first='a', rest={'a': [pathlib.Path('in/b')]})"
        )
        assert box.run(by_name).value == [("a", b"1"), ("b", b"2"), ""]
        assert box.run("show('in', '')").error.type == "FileNotFoundError"
        assert box.run("show('large', '')").status == "ok"
        assert "max_transfer" in box.run("show('large', '', rest={'a': ['large']})").error.message
        assert "first: the path of a file" in box.run("show.__doc__").value


def test_a_tool_gets_all_that_was_written_to_a_file_that_is_still_open(executor):
    def read(docs: TypeAliasType("Docs", dict[str, NewType("Scan", File)])) -> bytes:
        return docs["a"].data

    with Sandbox(executor, tools=[read]) as box:
        box.run("import collections; docs = collections.OrderedDict(a='a')")
        assert (
            box.run("with open('a', 'w') as f: f.write('new'); data = read(docs)\ndata").value
            == b"new"
        )


def test_an_argument_that_cannot_take_a_path_says_so(executor):
    def count(*docs: File) -> int:
        return len(docs)

    with Sandbox(executor, tools=[count]) as box:
        assert "path" not in box.run("count.__doc__").value
        assert "cannot take a path" in box.run("count('a')").error.message


def test_an_input_is_set_again_and_never_written_back(executor, tmp_path):
    steps = "import os; os.remove(doc); os._exit(1)", f"{WRITE}final_answer(0)"
    agent("doc -> answer", executor, *steps, policy=Policy(write_paths={".": tmp_path}))[0](
        doc=NOTE
    )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.txt": "HELLO"}


def test_a_copy_that_was_edited_is_not_overwritten(executor):
    code = """open(doc, 'a').write('!')
final_answer([(type(p) is str, open(p).read()) for p in (fetch(), fetch(), doc)])"""
    run, _ = agent("doc -> answer", executor, code, tools={"fetch": lambda: NOTE})
    assert run(doc=NOTE).answer == [(True, "hello"), (True, "hello"), (True, "hello!")]


def test_sizes_are_bounded(executor, tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(TransferError, match="max_transfer"):
        agent("doc -> answer", executor)[0](doc=File(tmp_path / "huge"))
    write = "for n in 'abc': open(n, 'wb').write(bytes(400_000))\n"
    steps = f"{write}final_answer([*'abc'])", "final_answer([*'ababab'])"
    prediction = agent("-> out: list[File]", executor, *steps, policy=Policy(max_transfer="1m"))[
        0
    ]()
    assert "max_transfer" in prediction.history[0].observation and len(prediction.out) == 6


def test_the_last_pass_and_a_batch_fetch_files(executor):
    run, _ = agent("doc -> out: File", executor, *[WRITE, '{"out": "out.txt"}'] * 2, max_iters=1)
    inputs = [{"doc": NOTE}, {"doc": File(name="b", data=b"bye")}]
    assert [one.out.data for one in run.batch(inputs, 1)] == [b"HELLO", b"BYE"]


def test_record_report_and_replay(executor, tmp_path, monkeypatch, capsys):
    path, name = tmp_path / "run.jsonl", '"><b>.html'
    code = f"import os; open({name!r}, 'w').write(open(doc).read() + os.environ.get('X', ''))\n"
    agent("doc -> out: File", executor, f"{code}final_answer({name!r})", record=path)[0](doc=NOTE)
    record = load_run(path)
    assert (record.inputs["doc"], record.prediction.out) == (NOTE, File(name=name, data=b"hello"))
    assert main(["report", str(path)]) == 0
    page = path.with_suffix(".html").read_text()
    assert page.count("data:application/octet-stream;base64,aGVsbG8=") == 2 and '"><b>.' not in page

    monkeypatch.setattr(options, "executor_from", lambda _: executor)
    assert main(["replay", str(path)]) == 0
    capsys.readouterr()
    assert main(["replay", str(path), "--json", "--env", "X=1"]) == 1
    assert list(json.loads(capsys.readouterr().out)["steps"][0]["differences"]) == ["files"]


@pytest.mark.container
def test_figures_as_answers_and_the_runs_plots(executor, tmp_path):
    steps = PLOT, f"{PLOT}final_answer(figure, [axes], figure)"
    signature = "-> one: File, some: list[File], picture: Image"
    prediction = agent(signature, executor, *steps, record=tmp_path / "run")[0]()
    assert prediction.one == prediction.some[0] and prediction.one.mime == "image/png"
    assert prediction.picture.size == Image.open(io.BytesIO(prediction.one.data)).size
    assert [file.name for file in prediction.images] == ["plot-1.png", "plot-2.png"]
    assert load_run(tmp_path / "run").prediction.images == prediction.images
    assert agent("-> images", executor, f"{PLOT}final_answer(3)")[0]().images == 3


@pytest.mark.container
def test_an_empty_figure_is_no_answer(executor):
    steps = f"{PLOT}plt.show(); final_answer(plt.gcf())", "final_answer('a.png')"
    history = agent("-> out: Image", executor, *steps, "final_answer(figure)")[0]().history
    assert "the figure is empty" in history[0].observation
    assert "PIL.Image.open" in history[1].observation


@pytest.mark.parametrize("mode", ["I;16", "I;16B", "I", "F"])
def test_an_image_of_more_than_8_bits_is_not_clipped(mode):
    image = Image.new(mode, (3, 1))
    image.putdata([1000, 2000, 5000])
    assert Image.open(io.BytesIO(from_image(image).data)).getpixel((2, 0)) == 5000
    (lm := ScriptedLM(['{"answer": 1}'])).vision = True
    Predict("photo -> answer", lm=lm)(photo=image)
    (shown,) = attached(lm.calls[0][1])
    assert [shown.getpixel((x, 0))[0] // 5 for x in range(3)] == [0, 12, 51]


@pytest.mark.parametrize("vision", [True, False])
def test_an_image_is_an_input(executor, vision):
    photo = Image.new("RGB", (4000, 100), "red")
    code = "final_answer(photo if isinstance(photo, str) else photo.rotate(90, expand=True))"
    run, lm = agent("photo: Image -> answer", executor, code, vision=vision)
    answer, task = run(photo=photo).answer, lm.calls[0][1]
    if executor.name == "pyodide":  # which has no pillow
        assert answer.endswith("/photo.png")
    else:
        assert answer == Image.new("RGB", (100, 4000), "red")
    if vision:
        (shown,) = attached(task)
        assert shown.getpixel((0, 0)) == (255, 0, 0) and shown.width in (1568, 4000)
    else:
        assert "You cannot see images" in task["content"]


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "I;16", "F"])
def test_an_image_crosses_exactly(mode):
    image = Image.effect_noise((13, 7), 50).convert(mode)
    image.info["dpi"] = (72, 72)
    assert codec.decode(codec.encode(image, 10**6), 10**6) == image


@pytest.mark.parametrize(
    "fields",
    [
        ("File", ("/tmp/..", b"")),
        ("File", ("a\x1b[2J", b"")),
        ("File", ("/etc/passwd",)),
        ("PIL.Image", ("RGB", 10**5, 10**5, b"x", "", b"", {})),
        ("PIL.Image", ("1", 0, 10**9, b"", "", b"", {})),
    ],
)
def test_a_hostile_file_or_image_is_refused(fields):
    with pytest.raises(codec.CodecError):
        codec.decode(b"r" + b"".join(codec.encode(part, 10**6) for part in fields), 10**6)


def test_agents_without_code():
    (lm := ScriptedLM(['{"answer": 1}'])).vision = True
    photo = Image.new("L", (3, 2))
    Predict("doc: File, photo -> answer", lm=lm)(doc=NOTE, photo=photo)
    task = lm.calls[0][1]
    assert "\nhello\n" in task["content"][0]["text"] and attached(task)[0].size == (3, 2)
    with pytest.raises(ModelError, match="vision=True"):
        ReAct("photo -> answer", [], lm=ScriptedLM([]))(photo=photo)
    with pytest.raises(SignatureError, match="Use CodeAct"):
        Predict("doc -> answer", lm=lm)(doc=File(name="a.bin", data=b"PK\3\4\0\xff"))
    with pytest.raises(SignatureError, match="cannot make the file done"):
        Predict(Jobs)


def test_saving(tmp_path):
    assert NOTE.save(tmp_path) == tmp_path / "note.txt" and File(tmp_path / "note.txt") == NOTE
    assert NOTE.save(tmp_path / "new" / "other.md").read_bytes() == b"hello"
    for name in ("note.txt", ".bashrc"):
        with pytest.raises(TransferError, match="pass its whole path"):
            File(name=name, data=b"x").save(tmp_path)
    assert File(name="b", data=b"x").save(tmp_path / "note.txt").read_bytes() == b"x"
    assert pickle.loads(pickle.dumps(NOTE)) == NOTE


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: File("no-such.csv"), "is missing"),
        (lambda: File("."), "read_paths"),
        (lambda: File(b"data"), r"data=b"),
        (lambda: File(name="a", data="text"), "encode"),
        (lambda: File(name="../a", data=b""), "no folder"),
    ],
)
def test_a_wrong_file(make, message):
    with pytest.raises(ConfigError, match=message):
        make()
