"""The examples run."""

import subprocess
import sys
import zipfile

import pytest


def run_example(name, *arguments):
    return subprocess.check_output([sys.executable, f"examples/{name}.py", *arguments], text=True)


def test_research_agent():
    model, allowed, refused, answer = run_example("research_agent").splitlines()
    assert "scripted" in model and allowed.startswith("step 1: allowed 127.0.0.1:")
    assert (refused, answer) == ("step 2: refused citations.invalid:80", "Answer: Salt marshes")


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("typed_analysis", ["north: "]),
        ("product_agent", ["CodeAct: steel kettle, $40.0, 1 calls", "ReAct: steel kettle, $40.0"]),
        ("text_lookup", ["less than or equal to 20", "text_find: [1]", "text_read: MIT License"]),
        ("script_tool", ["vault_write: /data/note.txt", "word_count: to 3"]),
        ("best_of_n", ["candidate 2: not a tour", "Best:\nfor at in"]),
        ("map_documents", ["100 documents, 102 model calls", "'billing': 34"]),
        ("mcp_agent", ["refused: issue_refund(order_id=30", "Answer: 3000, with 121 tools"]),
    ],
)
def test_an_example(name, lines):
    output = run_example(name)
    assert output.startswith("Model: scripted") and all(line in output for line in lines), output


@pytest.mark.container
def test_slide_deck(tmp_path):
    assert "3 slides" in run_example("slide_deck", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "sales.pptx") as deck:
        assert b"north" in deck.read("ppt/slides/slide2.xml")


@pytest.mark.container
def test_sales_report(tmp_path):
    output = run_example("sales_report", str(tmp_path))
    assert "north" in output and "image/png" in output
    assert (tmp_path / "units.png").read_bytes().startswith(b"\x89PNG")
    assert "xl/worksheets/sheet1.xml" in zipfile.ZipFile(tmp_path / "units.xlsx").namelist()


@pytest.mark.container
@pytest.mark.any_linux
def test_the_judge(executor):
    expected = "accepted: 12 wrong_answer: 4 time_limit: 1 memory_limit: 1 runtime_error: 2"
    assert run_example("judge", executor.name).split() == expected.split()


@pytest.mark.container
def test_fix_a_test():
    output = run_example("fix_a_test")
    assert "Tests: ok" in output and "+    return sorted(xs)[" in output
