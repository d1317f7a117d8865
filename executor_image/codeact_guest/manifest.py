"""What an image holds. Written while it is built, since listing packages is slow."""

import os
import sys

_PATH = os.path.join(os.path.dirname(__file__), "manifest.txt")
# Those that a model would not count on.
_PROGRAMS = (
    "git patch make curl wget rg jq unzip zip ps sqlite3 gcc g++ clang cmake node java go cargo "
    "Rscript dot ffmpeg pandoc pdftotext tesseract"
)


def read() -> tuple[str, list[str], list[str]]:
    """Return the digest of the guest's source, and the packages and programs that steps have."""
    with open(_PATH, encoding="utf-8") as file:
        digest, programs, *packages = file.read().splitlines()
    return digest, packages, programs.split()


def write(digest: str) -> None:
    import shutil
    from importlib.metadata import distributions

    # The first on the path wins, as it does for import.
    versions = {d.name.lower(): d.version for d in reversed(list(distributions())) if d.name}
    packages = (f"{name}=={versions[name]}" for name in sorted(versions))
    programs = " ".join(filter(shutil.which, _PROGRAMS.split()))
    with open(_PATH, "w", encoding="utf-8") as file:
        file.write("\n".join([digest, programs, *packages, ""]))


if __name__ == "__main__":
    write(sys.argv[1])
