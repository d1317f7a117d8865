"""What a guest has. Its packages are listed when it is built, since that is slow."""

import functools
import os
import sys

from codeact_proto import PROTOCOL_VERSION, plain_wire
from codeact_proto.v1.plain import GuestMessage, Ready

_PATH = os.path.join(os.path.dirname(__file__), "manifest.txt")
# Those that a model would not count on.
_PROGRAMS = (
    "git patch make curl wget rg jq unzip zip ps sqlite3 gcc g++ clang cmake node java go cargo "
    "Rscript dot ffmpeg pandoc pdftotext tesseract"
)


@functools.cache
def introduction() -> bytes:
    """The part of the handshake that is the same for all guests of one image or parent."""
    with open(_PATH, encoding="utf-8") as file:
        digest, *packages = file.read().splitlines()
    folders = list(filter(os.path.isdir, os.get_exec_path()))
    programs = [
        name
        for name in _PROGRAMS.split()
        if any(os.access(f"{folder}/{name}", os.X_OK) for folder in folders)
    ]
    ready = Ready(PROTOCOL_VERSION, digest, sys.version.split()[0], packages, programs=programs)
    return plain_wire.serialize(GuestMessage(ready=ready))


def write(digest: str) -> None:
    from importlib.metadata import distributions

    # The first on the path wins, as it does for import.
    versions = {d.name.lower(): d.version for d in reversed(list(distributions())) if d.name}
    packages = (f"{name}=={versions[name]}" for name in sorted(versions))
    with open(_PATH, "w", encoding="utf-8") as file:
        file.write("\n".join([digest, *packages, ""]))


if __name__ == "__main__":
    write(sys.argv[1])
