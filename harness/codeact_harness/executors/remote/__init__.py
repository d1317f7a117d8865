"""The remote executor: `codeact serve` starts each guest, and carries its messages."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from codeact_harness.common import printable
from codeact_harness.errors import PolicyError
from codeact_harness.executors.base import Capabilities, Executor, Guest, Progress, to_stderr
from codeact_harness.executors.linux import rules
from codeact_harness.executors.pyodide import Pyodide
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy

if TYPE_CHECKING:
    from codeact_harness.remote_protocol.messages import LiveSandbox, Message, Offer

Answer = TypeVar("Answer", bound="Message")


class Remote(Executor):
    """Runs each sandbox on the machine of a `codeact serve`.

        CodeAct(executor=Remote("https://sandboxes.example.com", token="..."))

    The loop, your tools, credentials, allowlist and granted files stay in this process. The
    server's operator chooses the packages, and a ceiling for the policy's limits.

    Args:
        url: The server's. The default is `$CODEACT_URL`, or else "http://127.0.0.1:8700".
        token: The default is the password in the URL, or else `$CODEACT_TOKEN`.

    Raises:
        ConfigError: The URL is wrong, or there is no token.
    """

    starts_at_once = 32  # A thread only connects. The wait for room needs none.
    boots_at_once = sys.maxsize  # The server admits them.

    def __init__(self, url: str | None = None, *, token: str | None = None) -> None:
        from codeact_harness.executors.remote.address import Address

        self._address = Address.read(url, token)
        self._known_offer: Offer | None = None

    def __repr__(self) -> str:
        return f"Remote({self._address.url!r})"

    @property
    def capabilities(self) -> Capabilities:
        offer = self._offer()
        return Capabilities(linux=offer.linux, mounts=False, checkpoints=offer.checkpoints)

    def resolve(self) -> Executor:
        self._offer()  # Now, since the I/O loop may ask later and must not wait.
        return self

    def accept(self, policy: Policy, grants: Sequence[PathGrant]) -> Sequence[PathGrant]:
        from codeact_harness.remote_protocol.messages import MAX_COPIES

        try:
            self._offer().ceiling.check_ceiling_of(policy)
        except PolicyError:  # The operator may have raised it since.
            self._ask_for_offer().ceiling.check_ceiling_of(policy)
        copies = super().accept(policy, grants)
        if len(copies) > MAX_COPIES:
            raise PolicyError(
                f"A server takes up to {MAX_COPIES} granted paths. Grant their folder."
            )
        return copies

    def build(self, progress: Progress = to_stderr) -> str:
        """Check that there is a server to ask. It has built its own image.

        Args:
            progress: It is called with each line of progress.
        """
        return self._offer().image

    def start(
        self, policy: Policy, grants: Sequence[PathGrant], identity: Identity | None
    ) -> Guest:
        from codeact_harness.executors.remote.guest import RemoteGuest

        return RemoteGuest(self._address, self._offer(), self._remember, policy, grants, identity)

    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        if self._offer().linux:
            return rules.describe(policy, grants)
        return Pyodide().describe(policy, grants)

    def checks(self) -> dict[str, Callable[[], str]]:
        def server() -> str:
            return f"{self._address.url}, on the {self._ask_for_offer().executor} executor"

        return {"server": server}

    def live_sandboxes(self) -> list[LiveSandbox]:
        """For `codeact ps`."""
        from codeact_harness.remote_protocol.messages import Listing, ListSandboxes

        return self._ask(ListSandboxes(), Listing).sandboxes

    def kill(self, sandbox_id: str) -> list[LiveSandbox]:
        """For `codeact kill`. Return what has been ended."""
        from codeact_harness.remote_protocol.messages import Kill, Listing

        return self._ask(Kill(id=printable(sandbox_id[:64])), Listing).sandboxes

    def _offer(self) -> Offer:
        return self._known_offer or self._ask_for_offer()

    def _ask_for_offer(self) -> Offer:
        from codeact_harness.remote_protocol.messages import Describe, Offer

        offer = self._ask(Describe(), Offer)
        self._remember(offer)
        return offer

    def _remember(self, offer: Offer) -> None:
        self._known_offer = offer

    def _ask(self, question: Message, expected: type[Answer]) -> Answer:
        from codeact_harness.executors.remote.connection import ask

        return ask(self._address, question, expected)
