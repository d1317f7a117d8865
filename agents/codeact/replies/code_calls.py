"""A step as a native tool call, for `CodeAct(native_calls=True)`."""

from codeact.messages import NativeCall, Reply
from codeact.replies.parsing import code_in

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
_NOT_RUN = "It was not run: only the first call of a reply is."


def steps(reply: Reply) -> list[NativeCall]:
    return [call for call in reply.calls if call.name == NAME]


def results(reply: Reply, observation: str) -> list[str]:
    """Each call must have one. The first call with code is the step that was observed."""
    has_code = [call.name == NAME and bool(code_in(call).strip()) for call in reply.calls]
    told = [_NOT_RUN if is_step else _WRONG for is_step in has_code]
    if any(has_code):
        told[has_code.index(True)] = observation
    return told
