"""What a person would see of a stream, in time linear in its length."""

import re
from collections import Counter

_CONTROL = re.compile(
    r"""\n | \r | \x08
      | \x1b\[ (?P<count>[0-?]*+) (?P<command>[mhlABDEFGK]|(?<![1-9])J)
      | \x1b\] [^\x07\x1b\n]*+ (?:\x07|\x1b\\)
      | \x1b\(B""",
    re.VERBOSE,
)
_WARNING = re.compile(
    r"(?P<path>.{1,300}?):(?P<line>-?\d{1,9}): (?P<text>\w*(?:Warning|Error): .*)"
)
_LOGGED_WARNING = re.compile("(?i)warn|^findfont:")
_OUR_FRAME = re.compile(r'(?m)^( +)File "/opt/codeact[^\n]*+\n(?>(?:\1  [^\n]*+\n)*)')
_OURS = "/opt/codeact"
_LIBRARY = re.compile(r"(?:site|dist)-packages/|/python[\d.]+(?:zip)?/")
_MAX_WARNING_LINES = 30


def final_state(text: str) -> str:
    """Without colours, and with each redrawn line as it was left. Other escapes stay."""
    if not re.search("[\r\x08\x1b]", text):
        return text
    lines: list[list[str]] = [[]]
    row = column = position = 0
    for control in _CONTROL.finditer(f"{text}\r"):
        line = lines[row]
        written = text[position : control.start()]
        line[column : column + len(written)] = written
        column += len(written)
        position = control.end()
        count = int(control["count"][:6]) if (control["count"] or "").isdecimal() else 0
        match control["command"] or control[0]:
            case "\n":
                row += 1
                column = 0
                lines += [[]] if row == len(lines) else []
            case "\r" | "G":
                column = max(0, count - 1)
            case "\x08" | "D":
                column = max(0, column - max(1, count))
            case "A" | "F":
                row = max(0, row - max(1, count))
                column = 0
            case "B" | "E":
                row = min(len(lines) - 1, row + max(1, count))
                column = 0
            case "K" if count != 1:
                del line[0 if count else column :]
            case "J":
                del line[column:], lines[row + 1 :]
        column = min(column, len(lines[row]))
    return "\n".join("".join(line).rstrip(" ") for line in lines)


def without_our_frames(text: str) -> str:
    """For a traceback that the code printed itself."""
    return _OUR_FRAME.sub("", text) if _OURS in text else text


def without_repeats(stderr: str) -> str:
    """Each warning stands once, with its count. So does a line that comes three times in a row."""
    entries = _entries(stderr.split("\n"))
    counts = Counter(key for key, _, _ in entries)
    shown = []
    seen = set()
    for key, text, least in entries:
        if not least or counts[key] < least:
            shown.append(text)
        elif key not in seen:
            seen.add(key)
            first, *rest = text.split("\n")
            shown += [f"{first} [{counts[key]} times]", *rest]
    return "\n".join(shown)


def _entries(lines: list[str]) -> list[tuple[str, str, int]]:
    """Each has a key, a text, and how many of it count as repeated, or 0."""
    entries = []
    at = 0
    run = 0
    while at < len(lines):
        line = lines[at]
        at += 1
        if not (warning := _WARNING.fullmatch(line)):
            is_part = not line.strip() or line[0].isspace() or line.startswith("Traceback")
            ends_traceback = at > 1 and lines[at - 2].startswith("  ")
            if line != lines[at - 2]:  # elsewhere, the order of lines may be what matters
                run += 1
            key = line if _LOGGED_WARNING.search(line) else str(run)
            entries.append((key, line, 0 if is_part or ends_traceback else 3))
            continue
        # Its message runs on to the line of code, which Python indents by two.
        length = _lines_to_code(lines[at : at + _MAX_WARNING_LINES])
        *more, code = lines[at : at + length] or [""]
        key = "\n".join([warning["text"], *more]).rstrip()
        at += length
        path = warning["path"]
        library = _LIBRARY.split(warning["path"])[1:]
        if _OURS in path:
            text = f"{path.partition(_OURS)[0]}{key}"
        elif library:
            text = f"{path.partition('/')[0]}{library[-1]}: {key}"
        else:
            text = f"{path}:{warning['line']}: {key}\n{code}".rstrip()
        entries.append((key, text, 2))
    return entries


def _lines_to_code(lines: list[str]) -> int:
    for count, line in enumerate(lines, 1):
        if line.startswith("Traceback") or _WARNING.fullmatch(line):
            break
        if re.match(r"  \S", line):
            return count
    return 0
