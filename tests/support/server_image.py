"""Builds deploy/Dockerfile. `python -m tests.support.server_image` prints its tag."""

import io
import tarfile
from pathlib import Path

from codeact_harness.executors.build.pip_settings import build_settings
from codeact_harness.executors.container import image
from codeact_harness.executors.container.engine import connect

TAG = "localhost/codeact-server:test"
_BASE = "localhost/codeact-server:test-base"


def build():
    with connect() as engine:
        engine.timeout = 1800
        _finish(engine.build(fileobj=_base(engine), custom_context=True, tag=_BASE, decode=True))
        top = str(Path(__file__).parents[2])
        options = {"buildargs": {"BASE": _BASE}, "network_mode": "host", "rm": True}
        _finish(engine.build(top, TAG, dockerfile="deploy/Dockerfile", decode=True, **options))
    return TAG


def _base(engine):
    """Debian, with this machine's way to its package index."""
    variables, authorities = build_settings()
    if authorities:
        variables["PIP_CERT"] = "/ca.pem"
    lines = [f"FROM {image._debian(engine, None, print)}", "COPY ca.pem /"]
    lines += [f'ENV {name}="{value}"' for name, value in variables.items()]
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in {"Dockerfile": "\n".join(lines).encode(), "ca.pem": authorities}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    archive.seek(0)
    return archive


def _finish(events):
    events = list(events)
    assert not any("error" in event for event in events), events[-10:]


if __name__ == "__main__":
    print(build())
