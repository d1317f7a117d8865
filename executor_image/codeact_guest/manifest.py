"""What an image holds. Written while it is built, since listing packages is slow."""

import os
import sys

_PATH = os.path.join(os.path.dirname(__file__), "manifest.txt")


def read() -> tuple[str, list[str]]:
    """Return the digest of the guest's source and the packages that steps can import."""
    with open(_PATH, encoding="utf-8") as file:
        digest, *packages = file.read().splitlines()
    return digest, packages


def write(digest: str) -> None:
    from importlib.metadata import distributions

    # The first on the path wins, as it does for import.
    versions = {d.name.lower(): d.version for d in reversed(list(distributions())) if d.name}
    with open(_PATH, "w", encoding="utf-8") as file:
        file.write("\n".join([digest, *(f"{name}=={versions[name]}" for name in sorted(versions))]))


if __name__ == "__main__":
    write(sys.argv[1])
