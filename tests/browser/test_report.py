"""The report in real Chromium. `make test-browser` runs this."""

import os
import shutil
import subprocess

from codeact.cli import main
from tests.support.executors import PYODIDE
from tests.support.records import markup, record_markup
from tests.support.web import Site

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--virtual-time-budget=3000",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


def render(page):
    command = [shutil.which("chromium"), *FLAGS, f"--user-data-dir={page}.profile", "--dump-dom"]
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
