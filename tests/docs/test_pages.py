"""The programs in the docs run and print what they show, and the pages hold together."""

import ast
import json
import os
import re
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from tests.support.model_server import ModelServer, calling, python

ROOT = Path(__file__).parents[2]
PAGES = [
    str(page.relative_to(ROOT)) for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
]
CODE = tomllib.loads(Path(__file__).with_name("replies.toml").read_text())
REPLIES = {page: [python(code) for code in steps] for page, steps in CODE.items()}
REPLIES["docs/guides/frameworks.md"] = [
    calling(("run_python", json.dumps({"code": "stock('kettle') + stock('toaster')"}))),
    "There are 42 in all.",
]


def programs_of(page):
    """Each with what it must print, if the page says."""
    pattern = r"(?ms)^```python\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?"
    return re.findall(pattern, (ROOT / page).read_text())


def with_marks(page):
    needs_container = any('"container"' in code for code, _ in programs_of(page))
    return pytest.param(page, marks=[pytest.mark.container] if needs_container else [])


@pytest.mark.parametrize("page", [with_marks(page) for page in PAGES if programs_of(page)])
def test_a_pages_programs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with ModelServer(REPLIES.get(page, [])) as server:
        variables = {"CODEACT_MODEL": "openai/gpt-5.4-mini", "DSPY_CACHEDIR": str(tmp_path)}
        with mock.patch.dict(os.environ, variables | server.environment):
            for code, shown in programs_of(page):
                exec(compile(code, _saved(code), "exec"), {"__name__": "docs"})
                assert capsys.readouterr().out.rstrip() == shown.rstrip()
    assert server.script == []


def _saved(code):
    """As a file, so that tracebacks have its lines."""
    path = Path(f"program{hash(code)}.py").absolute()
    path.write_text(code)
    return str(path)


def test_fragments_are_valid_python():
    texts = [(ROOT / page).read_text() for page in PAGES if "reference" not in page]
    fragments = [one for text in texts for one in re.findall(r"(?ms)^```py\n(.*?)^```$", text)]
    assert fragments and all(map(ast.parse, fragments))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", (ROOT / page).read_text())
    for file, anchor in links:
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert anchor in slugs, (file, anchor)


def test_troubleshooting_quotes_messages_that_exist():
    texts = []
    for file in [*ROOT.glob("agents/**/*.py"), *ROOT.glob("harness/**/*.py")]:
        nodes = ast.walk(ast.parse(file.read_text()))
        texts += [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    source = "\n".join(texts)
    headings = re.findall(r"(?m)^### .*", (ROOT / "docs/troubleshooting.md").read_text())
    quoted = re.findall(r"`([^`]+)`", "\n".join(headings))
    assert len(quoted) > 20 and [words for words in quoted if words not in source] == []
