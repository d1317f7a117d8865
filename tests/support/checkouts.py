"""Small folders and Git checkouts to grant."""

import subprocess


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("host")
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def git(folder, *arguments):
    who = ["-c", "user.name=t", "-c", "user.email=t@localhost"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True)


def make_checkout(folder):
    make(folder, "a.py", "tools/lint", ".githooks/pre-push", "shared.conf")
    for command in (
        "init -q",
        "add .",
        "commit -qm first",
        "remote add origin https://u:TOKEN@x.test",
    ):
        git(folder, *command.split())
    return folder


def details(folder):
    """Each path's content, mode and time, the folder's own included."""

    def content(path):
        if path.is_symlink():
            return path.readlink()
        return path.read_bytes() if path.is_file() else None

    return {
        str(path.relative_to(folder)): (
            content(path),
            path.lstat().st_mode,
            path.lstat().st_mtime_ns,
        )
        for path in (folder, *folder.rglob("*"))
    }
