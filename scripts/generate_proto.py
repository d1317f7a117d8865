"""Compile executor.proto into the host's protobuf classes and the guest's plain message classes."""

import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)
from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent / "proto"
SOURCE = "codeact_proto/v1/executor.proto"

SCALARS = {
    FieldDescriptorProto.TYPE_UINT32: ("int", "0"),
    FieldDescriptorProto.TYPE_UINT64: ("int", "0"),
    FieldDescriptorProto.TYPE_BOOL: ("bool", "False"),
    FieldDescriptorProto.TYPE_STRING: ("str", '""'),
    FieldDescriptorProto.TYPE_BYTES: ("bytes", 'b""'),
}

HEADER = '''\
# Generated from executor.proto by `make proto`. Do not edit.
"""The messages as named tuples, for guests. `codeact_proto.plain_wire` reads and writes them."""

from collections.abc import Sequence
from typing import Any, NamedTuple
'''


def compile_proto(*outputs: str) -> FileDescriptorProto:
    with tempfile.NamedTemporaryFile() as descriptors:
        arguments = [f"-I{ROOT}", f"--descriptor_set_out={descriptors.name}", *outputs, SOURCE]
        if protoc.main(["protoc", *arguments]):
            sys.exit(f"{SOURCE} does not compile")
        return FileDescriptorSet.FromString(descriptors.read()).file[0]


def plain_classes(proto: FileDescriptorProto) -> str:
    messages = {message.name: message for message in proto.message_type}
    classes: dict[str, str] = {}
    table = ["FIELDS: dict[type, dict[int, tuple[str, Any, bool]]] = {"]

    def define(name: str) -> str:
        if name in classes:
            return name
        lines, rows = [], []
        for field in messages[name].field:
            repeated = field.label == field.LABEL_REPEATED
            if field.type == field.TYPE_MESSAGE:
                kind = define(field.type_name.rpartition(".")[2])
                declaration = f"{kind} | None = None"
            else:
                kind, default = SCALARS[field.type]
                declaration = f"{kind} = {default}"
            if repeated:
                assert kind not in ("int", "bool"), "plain_wire does not read packed fields"
                declaration = f"Sequence[{kind}] = ()"
            lines.append(f"    {field.name}: {declaration}\n")
            rows.append(f'        {field.number}: ("{field.name}", {kind}, {repeated}),')
        classes[name] = f"class {name}(NamedTuple):\n" + ("".join(lines) or "    pass\n")
        table.extend([f"    {name}: {{", *rows, "    },"])
        return name

    for name in messages:
        define(name)
    return "\n\n".join([HEADER, *classes.values(), "\n".join([*table, "}\n"])])


if __name__ == "__main__":
    proto = compile_proto(*(f"--{kind}_out={ROOT}" for kind in ("python", "pyi")))
    (ROOT / "codeact_proto/v1/plain.py").write_text(plain_classes(proto))
