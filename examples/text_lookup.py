"""A toolset that lets a model consult a text in bounded pieces."""

import json
from pathlib import Path
from typing import Annotated

from _model import model
from pydantic import Field

from codeact import ReAct, Toolset, printable, tool


class Text(Toolset):
    name = "text"

    def __init__(self, path: Path) -> None:
        self._lines = path.read_text().splitlines()

    @tool(max_calls=10)
    def find(self, phrase: Annotated[str, Field(min_length=3)]) -> list[int]:
        """The numbers of the first ten lines that have a phrase.

        Args:
            phrase: Plain text, in any letter case.
        """
        found = (n for n, line in enumerate(self._lines, 1) if phrase.lower() in line.lower())
        return list(found)[:10]

    @tool(max_calls=10, max_result="4k")
    def read(
        self, first: Annotated[int, Field(ge=1)], count: Annotated[int, Field(ge=1, le=20)] = 5
    ) -> str:
        """Some lines of the text."""
        return "\n".join(self._lines[first - 1 : first - 1 + count])


SCRIPT = [
    {"tool": "text_read", "args": {"first": 1, "count": 1000}},
    {"tool": "text_find", "args": {"phrase": "MIT License"}},
    {"tool": "text_read", "args": {"first": 1, "count": 1}},
    {"tool": "finish"},
    {"reasoning": "The first line names it.", "answer": "MIT"},
]

text = Text(Path(__file__).parent.with_name("LICENSE"))
agent = ReAct("question -> answer", text.to_tools(), lm=model(*map(json.dumps, SCRIPT)))
prediction = agent(question="Which licence is this?")
for entry in prediction.history:
    print(printable(f"{entry.tool_name}: {entry.observation}"))
print("Answer:", printable(str(prediction.answer)))
