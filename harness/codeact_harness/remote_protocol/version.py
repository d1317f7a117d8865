"""Whether a client and a server fit together."""

import importlib.metadata
import re
from dataclasses import dataclass
from typing import Self

import packaging.version

from codeact_proto import PROTOCOL_VERSION

# This header and its form never change, so that any two versions can tell each other apart.
VERSION_HEADER = "Codeact-Version"
_FORM = re.compile(r"([\w.+!-]{1,40}) (\d{1,9})\.(\d{1,9}) (\w{1,40})", re.ASCII)

# Raise it with each change to `messages` or `flow` that an older peer would misread.
_REMOTE_PROTOCOL = 1


@dataclass(frozen=True)
class Version:
    release: packaging.version.Version
    protocol: tuple[int, int]
    guest_code: str
    """Its digest. A host works only with the guest code that it came with."""

    @classmethod
    def own(cls, guest_code: str) -> Self:
        release = packaging.version.Version(importlib.metadata.version("codeact-harness"))
        return cls(release, (PROTOCOL_VERSION, _REMOTE_PROTOCOL), guest_code)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raise ValueError for what is not one."""
        match = _FORM.fullmatch(text)
        if match is None:
            raise ValueError("it is not a version")
        return cls(packaging.version.Version(match[1]), (int(match[2]), int(match[3])), match[4])

    def __str__(self) -> str:
        return f"{self.release} {self.protocol[0]}.{self.protocol[1]} {self.guest_code}"

    def mismatch(self, client: "Version") -> str | None:
        """Why the server, which has this version, cannot serve that client."""
        if (client.protocol, client.guest_code) == (self.protocol, self.guest_code):
            return None
        ours = (self.release, self.protocol)
        theirs = (client.release, client.protocol)
        if theirs < ours:
            remedy = "Upgrade codeact on the client."
        elif theirs > ours:
            remedy = "Upgrade codeact on the server."
        else:
            remedy = "They come from different commits. Install the same one on both."
        return f"The server has codeact {self}, and the client has {client}. {remedy}"
