"""An agent as a tool, whose arguments and result are those of its signature."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from typing_extensions import TypedDict

from codeact.errors import SignatureError
from codeact.prediction import Prediction
from codeact.prompting.prompts import bullets, sections
from codeact.signatures.validation import Fields
from codeact_harness.tools import mark_as_agent, mixes_files

DEFAULT_MAX_CALLS = 2000

_MAX_SUMMARY = 1000


def default_name(fields: Fields) -> str:
    return f"get_{fields.outputs[0].name}"


def as_function(
    fields: Fields, name: str, run: Callable[[Mapping[str, Any]], Awaitable[Prediction]]
) -> Callable[..., Awaitable[Any]]:
    """One output is returned as it is, and several as a dict."""
    for field in fields.inputs:
        if mixes_files(field.type):
            raise SignatureError(
                f"A sub-agent cannot take {field}, since its caller could not say which values are "
                "paths. Give the files an input of their own."
            )
    signature = inspect.Signature(
        [
            # A tool reads the default, the description and the constraints from pydantic's field.
            inspect.Parameter(
                field.name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=field.info,
                annotation=field.type,
            )
            for field in fields.inputs
        ],
        return_annotation=_result_type(fields, name),
    )

    async def ask(*args: Any, **kwargs: Any) -> Any:
        prediction = await run(signature.bind(*args, **kwargs).arguments)
        outputs = {field.name: prediction[field.name] for field in fields.outputs}
        return outputs if len(outputs) > 1 else outputs[fields.outputs[0].name]

    ask.__name__ = name
    ask.__doc__ = _description(fields)
    vars(ask)["__signature__"] = signature
    mark_as_agent(ask)
    return ask


def _result_type(fields: Fields, name: str) -> Any:
    if len(fields.outputs) == 1:
        return fields.outputs[0].type
    title = "".join(word.capitalize() for word in name.split("_"))
    make: Any = TypedDict
    return make(f"{title}Result", {field.name: field.type for field in fields.outputs})


def _description(fields: Fields) -> str:
    """The rest of its instructions are for the agent itself."""
    summary = fields.instructions.partition("\n\n")[0][:_MAX_SUMMARY]
    outputs = ", ".join(field.name for field in fields.outputs)
    described = [
        f"{field.name}: {field.info.description}"
        for field in fields.outputs
        if field.info.description
    ]
    asks = f"Asks a model, and returns its {outputs}. A step's clock stops while it waits for that."
    return sections(summary, asks, bullets(described))
