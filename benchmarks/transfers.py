"""200 MiB through the channel. A ratio of 2 means half the bare channel's throughput."""

import contextlib
import os
import tempfile
from pathlib import Path

import trustme

from benchmarks.floor import Floor
from benchmarks.measure import interleave, report, timed
from codeact import Policy, Sandbox
from tests.support.web import Site

MEBIBYTES = 200
DOWNLOAD = """
import urllib.request
size, buffer = 0, bytearray(2**20)
with urllib.request.urlopen(url) as reply:
    while read := reply.readinto(buffer): size += read
size
"""


def download(box: Sandbox, url: str) -> None:
    assert box.run(DOWNLOAD, {"url": url}).value == MEBIBYTES << 20


def main() -> None:
    data = os.urandom(MEBIBYTES << 20)
    with contextlib.ExitStack() as stack:
        folder, ca = Path(stack.enter_context(tempfile.TemporaryDirectory())), trustme.CA()
        (folder / "in").write_bytes(data)
        ca.cert_pem.write_to_path(folder / "ca.pem")
        stack.callback(os.environ.update, os.environ.copy())
        stack.callback(os.environ.pop, "REQUESTS_CA_BUNDLE")
        os.environ["REQUESTS_CA_BUNDLE"] = str(folder / "ca.pem")
        sites = [
            stack.enter_context(Site(lambda _: (200, {}, data), tls)) for tls in (None, ca, ca)
        ]
        plain, tls, secret = sites
        policy = Policy(
            memory="1g",
            disk="512m",
            max_traffic="100g",
            allow_hosts=[site.address for site in sites],
            credentials={secret.address: {"Authorization": "Bearer benchmark"}},
        )
        box = stack.enter_context(Sandbox("container", policy=policy))
        floor = stack.enter_context(Floor())

        into = {
            "bare channel": timed(lambda: floor.upload(MEBIBYTES)),
            "put, from a file": timed(lambda: box.put("big", folder / "in")),
            "download, HTTP": timed(lambda: download(box, plain.url)),
            "download, HTTPS": timed(lambda: download(box, tls.url)),
            "download, HTTPS with credentials": timed(lambda: download(box, secret.url)),
        }
        report("200 MiB into the guest", interleave(into, rounds=5))
        out_of = {
            "bare channel": timed(lambda: floor.download(MEBIBYTES)),
            "get, to a file": timed(lambda: box.get("big", folder / "out")),
        }
        report("200 MiB out of the guest", interleave(out_of, rounds=5))
        assert (folder / "out").read_bytes() == data
