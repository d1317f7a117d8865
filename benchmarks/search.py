"""How often tool search finds the right one of nearly 1,000 tools, and what those cost.

The tools are AWS's operations, with the names, descriptions and shapes that botocore ships. None is
called.
"""

import html
import re
import time
from pathlib import Path
from types import SimpleNamespace

import botocore.session
from botocore import xform_name

from codeact import CodeAct, Tool
from codeact.testing import ScriptedLM
from codeact_harness.tools import as_tools

SERVICES = "s3 iam sqs sns lambda dynamodb kms secretsmanager logs cloudwatch route53 ecs ecr"
COUNT = 1000
_TYPES = {"boolean": "boolean", "integer": "integer", "long": "integer", "double": "number"}


def main() -> None:
    tools = as_tools(aws_tools())
    started = time.perf_counter()
    assert tools.for_guest
    made = time.perf_counter()
    tools.search("warm up")
    print(
        f"\nTool search, {len(tools)} tools: stubs in {made - started:.2f} s, "
        f"the index in {time.perf_counter() - made:.2f} s"
    )
    for part, queries in labelled_queries().items():
        started = time.perf_counter()
        found = [(tools.rank(query, 5), right) for query, right in queries]
        each = (time.perf_counter() - started) / len(queries) * 1000
        first = sum(bool(right & set(names[:1])) for names, right in found)
        five = sum(bool(right & set(names)) for names, right in found)
        print(
            f"  {part}: of {len(queries)} model-labelled queries, {first} first and {five} in the "
            f"first five; {each:.1f} ms each"
        )
    lm = ScriptedLM(["```python\nfinal_answer(0)\n```"])
    CodeAct(tools=tools, lm=lm)(question="?")
    size = sum(len(message["content"]) for message in lm.calls[0])
    print(f"  the first prompt has {size} characters; all stubs have {len(tools.stubs)}")


def labelled_queries() -> dict[str, list[tuple[str, set[str]]]]:
    parts = re.split(r"(?m)^\[(.*)\]\n", Path(__file__).with_name("search_queries.txt").read_text())
    return {
        name: [(query, set(right.split())) for query, right in re.findall(r"(.*) \| (.*)", lines)]
        for name, lines in zip(parts[1::2], parts[2::2], strict=True)
    }


def aws_tools() -> list[Tool]:
    session, tools = botocore.session.get_session(), []
    for service in SERVICES.split():
        model = session.get_service_model(service)
        for operation in map(model.operation_model, model.operation_names):
            listed = SimpleNamespace(
                name=f"{service}_{xform_name(operation.name)}",
                description=_text(operation.documentation),
                input_schema=_schema(operation.input_shape),
                output_schema=operation.output_shape and _schema(operation.output_shape),
            )
            tools.append(Tool.from_mcp_tool(SimpleNamespace(call_tool=None), listed))
    return tools[:COUNT]


def _schema(root) -> dict:
    definitions = {}

    def schema(shape) -> dict:
        if shape.type_name == "structure":
            if shape.name not in definitions:
                definitions[shape.name] = {}
                definitions[shape.name] = fields(shape)
            return {"$ref": f"#/$defs/{shape.name}"}
        if shape.type_name == "list":
            return {"type": "array", "items": schema(shape.member)}
        if shape.type_name == "map":
            return {"type": "object", "additionalProperties": schema(shape.value)}
        choices = getattr(shape, "enum", None)
        return {
            "type": _TYPES.get(shape.type_name, "string"),
            **({"enum": choices} if choices else {}),
        }

    def fields(shape) -> dict:
        properties = {
            name: {**schema(one), "description": _text(one.documentation).partition(". ")[0]}
            for name, one in shape.members.items()
        }
        return {"type": "object", "properties": properties, "required": shape.required_members}

    return {**fields(root), "$defs": definitions} if root else {"type": "object"}


def _text(markup: str) -> str:
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())
