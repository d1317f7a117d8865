"""The report and the site in real Chromium. `make test-browser` runs this."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from codeact.cli import main
from tests.support import browser
from tests.support.executors import PYODIDE
from tests.support.records import markup, record_awkward, record_markup
from tests.support.web import Site

FLAGS = [
    *browser.FLAGS,
    "--headless",
    "--virtual-time-budget=3000",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


def render(page, *flags):
    command = [
        shutil.which("chromium"),
        *FLAGS,
        *flags,
        f"--user-data-dir={page}.profile",
        "--dump-dom",
    ]
    return subprocess.run(
        [*command, page.as_uri()], capture_output=True, text=True, timeout=60
    ).stdout


def test_nothing_in_the_page_runs_or_fetches(tmp_path):
    with Site() as site:
        record_markup(tmp_path / "run.jsonl", PYODIDE, markup(site.url))
        assert main(["report", str(tmp_path / "run.jsonl")]) == 0
        dom = render(tmp_path / "run.html")
        assert "Step 2" in dom and "<script" not in dom.replace("&lt;", "") and not site.requests

        (tmp_path / "raw.html").write_text(markup(site.url))
        render(tmp_path / "raw.html")
        assert {"/script", "/img"} <= {request.path for request in site.requests}


# Chromium's window has a least width, so the page is put in a frame and measured from outside.
MEASURE = """
<iframe src="{page}" style="width: {width}px; height: 800px; border: 0"></iframe><output></output>
<script>
onload = () => {{
  const page = frames[0].document;
  const lines = word => {{
    const texts = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {{
      const text = texts.currentNode, at = text.data.indexOf(word);
      if (at < 0 || !text.parentElement.checkVisibility()) continue;
      const range = page.createRange();
      range.setStart(text, at);
      range.setEnd(text, at + word.length);
      return range.getClientRects().length;
    }}
    return 0;
  }};
  const clips = one => one.checkVisibility() && one.scrollHeight > one.clientHeight + 1
    && frames[0].getComputedStyle(one).overflowY !== "visible";
  document.querySelector("output").textContent = JSON.stringify({{
    width: page.documentElement.scrollWidth,
    lines: {words}.map(lines),
    clipped: [...page.querySelectorAll("section *")].filter(clips).length,
  }});
}};
</script>"""


def measure(page, width, folder, words=()):
    frame = folder / "frame.html"
    frame.write_text(MEASURE.format(page=page.as_uri(), width=width, words=json.dumps(words)))
    dom = render(frame, "--allow-file-access-from-files")
    return json.loads(html.unescape(re.search("<output>(.+)</output>", dom)[1]))


@pytest.mark.parametrize("width", [390, 1280])
def test_the_report_is_readable(tmp_path, width):
    record_awkward(tmp_path / "run.jsonl", PYODIDE)
    assert main(["report", str(tmp_path / "run.jsonl")]) == 0
    row = " ".join(f"{1000003 + column:>12}" for column in range(8))
    whole = ["4711", "search_customers(", "1234567", row, "KeyError: 'missing'", "Cut here"]
    found = measure(tmp_path / "run.html", width, tmp_path, whole)
    assert found["lines"] == [1] * len(whole)
    assert found["width"] <= width and found["clipped"] == 0


@pytest.mark.parametrize("page", ["index", "docs/quickstart", "docs/reference/sandbox"])
def test_the_site_fits_a_phone(tmp_path, page):
    assert measure(Path(f"build/site/{page}.html").absolute(), 390, tmp_path)["width"] <= 390
