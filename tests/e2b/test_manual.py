import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.container

DOCS = Path(__file__).parents[2] / "docs"


def test_the_guides_program(capsys):
    page = (DOCS / "guides" / "e2b.md").read_text()
    code, printed = re.search(r"```py\n(.*?)```\s*```text\n(.*?)```", page, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out.strip() == printed.strip()


def test_the_table_has_each_method(sbx):
    rows = re.findall(
        r"^\| (.*?) \| (?:Works|Differs|Refused) \|", (DOCS / "e2b.md").read_text(), re.MULTILINE
    )
    listed = set(re.findall(r"`(?:Sandbox\.)?([\w.]+)`", " ".join(rows)))
    methods = {
        prefix + name
        for prefix, owner in (("", sbx), ("commands.", sbx.commands), ("files.", sbx.files))
        for name in dir(owner)
        if not name.startswith("_") and callable(getattr(owner, name))
    }
    assert methods - listed == set()
