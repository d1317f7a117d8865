"""A step as a native tool call, for `CodeAct(native_calls=True)`."""

import dataclasses

from codeact.llm.base import Reply
from codeact.llm.parsing import code_in

NAME = "python"
SCHEMA = {
    "type": "function",
    "function": {
        "name": NAME,
        "description": "Run one step of Python in the sandbox, and see what it printed.",
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The Python source."}},
            "required": ["code"],
        },
    },
}
_WRONG = (
    f'Nothing ran for this call. The only tool is {NAME}, and it takes {{"code": "..."}}. Call '
    "any other function from that code."
)


def only_steps(reply: Reply) -> Reply:
    """Without its text, in which a block is no more than a thought."""
    return dataclasses.replace(reply, text="", calls=[c for c in reply.calls if c.name == NAME])


def results(reply: Reply, observation: str, held_back: int) -> list[str]:
    """Each call must have one. A reply's calls run as one step, whose result the first gets."""
    codes = [code_in(call).strip() if call.name == NAME else "" for call in reply.calls]
    steps = list(dict.fromkeys(filter(None, codes)))
    ran, told = steps[: len(steps) - held_back], []
    for at, code in enumerate(codes):
        if code not in ran:
            told.append("It was not run." if code else _WRONG)
        else:
            is_first = at == codes.index(ran[0])
            told.append(observation if is_first else "It is part of the first call's step.")
    return told
