"""Builds the searchable site: `python -m scripts.docs.site ZENSICAL`. A broken link fails it.

The pages link to each other and to source files as they lie in the repository. So they are gathered
in that same layout, and each source file that they link to becomes a page.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
GATHERED = ROOT / "build" / "docs"

_LINK_TO_SOURCE = re.compile(r"\]\(([^):#]+\.(?:py|toml|txt))\)")


def gather():
    shutil.rmtree(GATHERED, ignore_errors=True)
    shutil.copytree(ROOT / "docs", GATHERED / "docs")
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        text = page.read_text()
        for link in _LINK_TO_SOURCE.findall(text):
            _add_source((page.parent / link).resolve())
        (GATHERED / page.relative_to(ROOT)).write_text(_LINK_TO_SOURCE.sub(r"](\1.md)", text))


def _add_source(file):
    path = file.relative_to(ROOT)
    page = GATHERED / f"{path}.md"
    page.parent.mkdir(parents=True, exist_ok=True)
    head = f"---\nsearch:\n  exclude: true\n---\n\n# `{path}`"
    page.write_text(f"{head}\n\n`````{path.suffix[1:]}\n{file.read_text()}`````\n")


if __name__ == "__main__":
    gather()
    sys.exit(subprocess.run([sys.argv[1], "build", "--strict", "--clean"], cwd=ROOT).returncode)
