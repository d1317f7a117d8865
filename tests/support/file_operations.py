"""Random changes to a folder. This runs in the guest too, so it needs only the standard library."""

import contextlib
import os
import random
import re
import shutil
from pathlib import Path

SOURCE = Path(__file__)
NAMES = "abcd"
REFUSED = "bad\tname"
FOLDER, LINK = "(folder)", "(link)"


def survey(root):
    """Each path's content, and which of the group and the others can read it."""
    found, waiting = {}, [("", 0o044)]
    while waiting:
        folder, readers = waiting.pop()
        for name in os.listdir(f"{root}{folder}"):
            path = Path(f"{root}{folder}/{name}")
            own = readers & path.lstat().st_mode
            content = LINK if path.is_symlink() else FOLDER if path.is_dir() else path.read_text()
            found[f"{folder}/{name}"] = content, own
            waiting += [(f"{folder}/{name}", own)] * (content == FOLDER)
    return found


def readers_of_contents(surveyed):
    readers = {}
    for content, own in surveyed.values():
        if content not in (FOLDER, LINK):
            readers[content] = readers.get(content, 0) | own
    return readers


def is_named(path, notes):
    """Itself, or a folder by what is in it, or what is in a folder that became a link."""
    named = re.findall(r"/out(/[^ ,.]*)", notes)
    return any(f"{one}/".startswith(f"{path}/") for one in named) or any(
        path.startswith(f"{one}/") and f"{one} was not saved: it is not a" in notes for one in named
    )


@contextlib.contextmanager
def change(root, seed, count, *, stops):
    chance = random.Random(seed)
    if chance.random() < 0.5:
        _mend(root)
    for number in range(count):
        for _ in range(50):  # until one is possible
            with contextlib.suppress(OSError, IndexError):
                _one(root, chance, f"{seed} {number}")
                break
    files = _paths(root, lambda content: content not in (FOLDER, LINK))
    if not (stops and files):
        yield
        return
    with open(chance.choice(files), "w") as file:
        file.write(f"half {seed}")
        file.flush()
        yield


def _paths(root, wanted=bool):
    return sorted(root + path for path, (content, _) in survey(root).items() if wanted(content))


def _mend(root):
    for path, (content, _) in sorted(survey(root).items(), reverse=True):
        if content == LINK:
            os.remove(root + path)
        elif content.startswith("half"):
            Path(root + path).write_text(f"whole {content}")
        if content != LINK and path.endswith(REFUSED):
            name = root + path.removesuffix(REFUSED) + "m"
            while os.path.lexists(name):
                name += "m"
            os.rename(root + path, name)


def _one(root, chance, text):
    folders = [root, *_paths(root, lambda one: one == FOLDER)]
    name = REFUSED if chance.random() < 0.04 else chance.choice(NAMES)
    new = f"{chance.choice([one for one in folders if one.count('/') < 4])}/{name}"
    if os.path.islink(new):
        raise OSError
    kinds = "write write edit mkdir mkdir move move swap lift sink copy delete chmod"
    kind = "link" if chance.random() < 0.02 else chance.choice(kinds.split())
    if kind == "write":
        Path(new).write_text(text)
    elif kind == "mkdir":
        os.mkdir(new, chance.choice([0o755, 0o750, 0o700]))
    elif kind == "link":
        os.symlink("nowhere", new)
    else:
        _on_existing(kind, chance.choice(_paths(root)), new, root, chance, text)


def _on_existing(kind, old, new, root, chance, text):
    aside = f"{root}/aside"
    if kind == "move":
        os.rename(old, new)
    elif kind == "delete":
        shutil.rmtree(old) if os.path.isdir(old) else os.remove(old)
    elif kind == "swap":
        other = chance.choice(_paths(root))
        if f"{old}/".startswith(f"{other}/") or other.startswith(f"{old}/"):
            raise OSError
        os.rename(old, aside), os.rename(other, old), os.rename(aside, other)
    elif kind == "lift":  # into its own folder's place
        if (parent := os.path.dirname(old)) == root:
            raise OSError
        os.rename(old, aside), shutil.rmtree(parent), os.rename(aside, parent)
    elif kind == "sink":  # into a folder of its own name
        if any(path.count("/") > 8 for path in _paths(root)):
            raise OSError
        os.rename(old, aside), os.mkdir(old), os.rename(aside, f"{old}/{os.path.basename(new)}")
    elif os.path.islink(old):
        raise OSError
    elif kind == "chmod":
        os.chmod(
            old, chance.choice([0o700, 0o750, 0o755]) & (0o777 if os.path.isdir(old) else 0o666)
        )
    elif kind == "copy":
        shutil.copyfile(old, new)
    else:
        with open(old, "a") as file:
            file.write(f" {text}")
