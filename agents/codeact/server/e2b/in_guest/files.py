"""A program for the guest: `python3 -c THIS OPERATION ARGUMENT...`. The server never imports it.

It prints one line with an HTTP status and a message, and then the reply's body.
"""

import contextlib
import errno
import json
import os
import stat
import sys
import time
from collections.abc import Iterator

MOST_ENTRIES = 200_000
STATUSES = {errno.ENOENT: 404, errno.ENOSPC: 507, errno.ENOMEM: 507}
STATUSES |= dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY], 403)
out = sys.stdout.buffer
given = sys.stdin.buffer


class Refused(Exception):
    """Its arguments are the status and the message."""


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def answer(body: object) -> None:
    out.write(b"200\n" + json.dumps(body).encode())


def entry(path: str) -> dict[str, object]:
    own = os.lstat(path)
    found = os.stat(path) if os.path.exists(path) else own
    owner = "user" if found.st_uid == os.getuid() else "root"
    seconds, nanoseconds = divmod(max(0, min(found.st_mtime_ns, 2**63)), 10**9)
    modified = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    described: dict[str, object] = {
        "name": text(os.path.basename(path)),
        "type": "FILE_TYPE_DIRECTORY" if stat.S_ISDIR(found.st_mode) else "FILE_TYPE_FILE",
        "path": text(path),
        "size": str(found.st_size),
        "mode": stat.S_IMODE(found.st_mode),
        "permissions": stat.filemode(own.st_mode),
        "owner": owner,
        "group": owner,
        "modifiedTime": f"{modified}.{nanoseconds:09}Z",
    }
    if stat.S_ISLNK(own.st_mode):
        described |= {"symlinkTarget": text(os.path.realpath(path)), "isSymlink": True}
    return described


def walk(folder: str, depth: int) -> Iterator[dict[str, object]]:
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        with contextlib.suppress(FileNotFoundError, PermissionError):  # It is gone, or closed.
            yield entry(path)
            if depth > 1 and os.path.isdir(path) and not os.path.islink(path):
                yield from walk(path, depth - 1)


def describe(path: str) -> None:
    try:
        answer({"entry": entry(absolute(path))})
    except NotADirectoryError:
        raise Refused(404, f"No such file or directory: {absolute(path)}") from None


def list_folder(path: str, depth: str) -> None:
    entries = []
    for one in walk(absolute(path), int(depth)):
        entries.append(one)
        if len(entries) > MOST_ENTRIES:
            raise Refused(400, f"There are over {MOST_ENTRIES} entries. Ask for less depth.")
    answer({"entries": entries})


def make_folder(path: str) -> None:
    if os.path.isdir(absolute(path)):
        raise Refused(409, f"The folder exists already: {absolute(path)}")
    os.makedirs(absolute(path))
    describe(path)


def move(source: str, destination: str) -> None:
    os.lstat(absolute(source))
    os.makedirs(os.path.dirname(absolute(destination)), exist_ok=True)
    try:
        os.rename(absolute(source), absolute(destination))
    except OSError as error:
        if error.errno != errno.EXDEV or os.path.isdir(absolute(destination)):
            raise
        import shutil  # /tmp and the home are two file systems here, and one on E2B.

        shutil.move(absolute(source), absolute(destination))
    describe(destination)


def remove(path: str) -> None:
    try:
        os.unlink(absolute(path))
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        import shutil

        shutil.rmtree(absolute(path))
    answer({})


def check_regular(path: str) -> None:
    if not stat.S_ISREG(os.stat(path).st_mode):
        kind = "a directory" if os.path.isdir(path) else "not a regular file"
        raise Refused(400, f"{path} is {kind}")


def read(path: str) -> None:
    check_regular(absolute(path))
    with open(absolute(path), "rb") as file:
        data = file.read(1 << 20)
        out.write(b"200\n")
        while data:
            out.write(data)
            data = file.read(1 << 20)


def next_piece() -> bytes:
    """Of stdin, where each has four bytes of size before it."""
    head = given.read(4)
    piece = given.read(int.from_bytes(head, "big"))
    if len(head) < 4 or len(piece) < int.from_bytes(head, "big"):
        raise Refused(400, "The upload was cut short")
    return piece


def write() -> None:
    """Each file is a piece with its path, pieces of content, and an empty piece."""
    written = []
    for name in iter(next_piece, b""):
        path = absolute(os.fsdecode(name))
        write_whole(os.path.realpath(path))
        written.append({"name": text(os.path.basename(path)), "type": "file", "path": text(path)})
    answer(written)


def write_whole(path: str) -> None:
    exists = os.path.exists(path)
    if exists:
        check_regular(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = os.path.join(os.path.dirname(path), f".upload-{os.urandom(8).hex()}")
    try:
        with open(partial, "xb") as file:
            if exists:
                os.chmod(partial, stat.S_IMODE(os.stat(path).st_mode))
            file.writelines(iter(next_piece, b""))
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        if os.path.lexists(partial):
            os.unlink(partial)


def main(operation: str, *arguments: str) -> None:
    try:
        globals()[operation](*arguments)
        return
    except Refused as refusal:
        status, message = refusal.args
    except OSError as error:
        status = STATUSES.get(error.errno or 0, 400)
        message = f"{error.strerror or error}: {error.filename}"
    out.write(f"{status} {json.dumps(text(message))}\n".encode())
    sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
