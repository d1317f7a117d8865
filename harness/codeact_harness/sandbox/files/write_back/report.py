"""What one write-back has to say."""

from collections import defaultdict
from collections.abc import Iterable

# Above this many, the paths that share a reason share a note.
_FEW = 5
_MAX_NAMED = 6000  # characters


class Report:
    def __init__(self) -> None:
        self.refused: dict[str, str] = {}
        self.waiting: set[str] = set()
        self.remarks: dict[str, list[str]] = defaultdict(list)

    def notes(self) -> list[str]:
        # A folder goes without saying when something in it is named for the same reason.
        inner = {(path.rpartition("/")[0], why) for path, why in self.refused.items()}
        refused = [one for one in self.refused.items() if one not in inner]
        reasons = defaultdict(list)
        for path, why in refused:
            reasons[why].append(path)
        if len(refused) <= _FEW:
            notes = [f"The change to {path[:200]} was not saved: {why}." for path, why in refused]
        else:
            notes = [f"Not saved, since {why}: {named(paths)}." for why, paths in reasons.items()]
        if self.waiting:
            notes.append(
                "These stay on the host as they were until the other changes are saved, so that "
                f"nothing is lost: {named(self.waiting)}."
            )
        return notes + [f"{remark}: {named(paths)}." for remark, paths in self.remarks.items()]


def named(paths: Iterable[str]) -> str:
    shown: list[str] = []
    room = _MAX_NAMED
    paths = sorted(paths)
    for path in paths:
        if (room := room - len(path[:200]) - 2) < 0:
            return f"{', '.join(shown)} and {len(paths) - len(shown)} more"
        shown.append(path[:200])
    return ", ".join(shown)
