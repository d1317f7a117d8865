"""`codeact undo`."""

import argparse
import dataclasses
import sys

from codeact.cli.display import print_json
from codeact_harness.common import printable
from codeact_harness.errors import ConfigError
from codeact_harness.sandbox import Summary, summaries, undo_ended

SHORT_ID = 8


def undo(arguments: argparse.Namespace) -> int:
    known = summaries()
    if arguments.id is None:
        _list(known, as_json=arguments.json)
        return 0
    chosen = _choose(arguments.id.strip().lower(), known)
    left = undo_ended(chosen.id)
    if arguments.json:
        print_json({"id": chosen.id, "left": left})
        return 1 if left else 0
    for path, why in left.items():
        print(printable(f"codeact: {path} stays as it is: {why}."), file=sys.stderr)
    extent = "The other changes" if left else "The changes"
    print(printable(f"{extent} in {', '.join(chosen.folders)} were taken back."))
    return 1 if left else 0


def _list(known: list[Summary], *, as_json: bool) -> None:
    if as_json:
        rows = [{**dataclasses.asdict(one), "time": one.time.isoformat()} for one in known]
        print_json({"sandboxes": rows})
    elif not known:
        print("There is nothing to undo.")
    else:
        print(f"{'ID':<10}{'When':<18}{'Added':>6}{'Changed':>9}{'Deleted':>9}  Where")
        for one in known:
            counts = f"{one.added:>6}{one.changed:>9}{one.deleted:>9}"
            where = printable(", ".join(one.folders)) + (" (still open)" if one.is_open else "")
            print(f"{one.id[:SHORT_ID]:<10}{one.time:%Y-%m-%d %H:%M}  {counts}  {where}")
        print("\nTo take one back: codeact undo ID")


def _choose(wanted: str, known: list[Summary]) -> Summary:
    matching = [one for one in known if one.id.startswith(wanted)]
    if wanted == "last":
        matching = known[:1]
    if len(matching) != 1 or not wanted:
        problem = "Several sandboxes match" if matching else "There is nothing to undo for"
        raise ConfigError(f"{problem} {wanted!r:.40}. Run `codeact undo` to list them.")
    return matching[0]
