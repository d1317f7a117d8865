"""What a guest gets of a repository's own folder: only what git needs. No I/O."""

import re
from collections.abc import Collection

_NEEDED = re.compile(
    r"""
      (objects|refs|reftable|logs|rebase-merge|rebase-apply|sequencer)(/.+)?
    | info(/(exclude|attributes|sparse-checkout|grafts))?
    | (ORIG_|MERGE_|CHERRY_PICK_|REVERT_|REBASE_)?HEAD | MERGE_(MSG|MODE) | AUTO_MERGE
    | index | sharedindex\.[0-9a-f]+ | packed-refs | shallow | commondir | gitdir
    | config | config\.worktree
    """,
    re.VERBOSE | re.DOTALL,
)
_ADDRESSES = "objects/info/http-alternates"
# The folders of submodules and of linked worktrees lie somewhere below these.
_NESTS = ("modules", "worktrees")

_SECTION = re.compile(rb'\s*\[(\w+)( "[^"\\]*")?\]\s*')
_SETTING = re.compile(rb"\s*([\w-]+)\s*(=[\w ./\x80-\xff-]*)?\s*")
_NEEDED_SETTINGS = {
    b"core": {
        *(b"repositoryformatversion", b"bare", b"worktree", b"logallrefupdates"),
        *(b"filemode", b"symlinks", b"ignorecase", b"precomposeunicode"),
        *(b"autocrlf", b"eol", b"sparsecheckout", b"sparsecheckoutcone"),
    },
    b"extensions": {b"objectformat", b"refstorage", b"worktreeconfig", b"relativeworktrees"},
    b"submodule": {b"active"},
}


def is_git_folder(name: str, contents: Collection[str]) -> bool:
    """By git's own test, or by its name."""
    if name.lower() == ".git":
        return True
    if "HEAD" not in contents:
        return False
    return "commondir" in contents or ("objects" in contents and "refs" in contents)


def is_needed(path: str, *, is_folder: bool) -> bool:
    """`path` is relative to the repository's folder."""
    if path.partition("/")[0] in _NESTS:
        return is_folder
    return path != _ADDRESSES and bool(_NEEDED.fullmatch(path))


def needed_settings(config: bytes) -> bytes:
    """A repository's config, without its remotes and all else that may hold a token."""
    kept = []
    needed: Collection[bytes] = ()
    for line in config.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True):
        if line.lstrip().startswith(b"["):
            section = _SECTION.fullmatch(line)
            needed = _NEEDED_SETTINGS.get(section[1].lower(), ()) if section else ()
            if needed:
                kept.append(line)
            continue
        setting = _SETTING.fullmatch(line)
        if setting and setting[1].lower() in needed:
            kept.append(line)
    return b"".join(kept)


def without_urls(log: bytes) -> bytes:
    """`git pull URL` notes the URL, with any password in it."""
    return re.sub(rb"://\S*", b"://", log)
