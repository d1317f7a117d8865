"""One tool call in a journal. Users keep these, so a change needs a new version of the store."""

from datetime import UTC, datetime
from typing import Literal

import pydantic

from codeact.conversations.values import Packed
from codeact_harness.tools import Failure


class Asked(pydantic.BaseModel):
    """What a person is asked about a call that is approved later, and their answer."""

    id: str
    timeout: float
    expires: datetime
    arguments: dict[str, Packed]
    """As they were validated, with the defaults."""
    fingerprints: dict[str, str]
    status: Literal["waiting", "approved", "refused", "expired"] = "waiting"
    reason: str = ""

    @property
    def is_open(self) -> bool:
        return self.status == "waiting" and not self.has_expired

    @property
    def has_expired(self) -> bool:
        return datetime.now(UTC) >= self.expires


class Entry(pydantic.BaseModel):
    """Its fields say how far the call has come.

    | The call | `began` | `returned` | Also |
    | --- | --- | --- | --- |
    | Waits for approval, or is due | False | None | `asked` |
    | Was refused | False | None | `was_refused`, and a `failure` |
    | Had wrong arguments | False | None | A `failure` |
    | Is running, timed out, or lost its worker | True | None | |
    | Raised | True | False | A `failure` |
    | Returned | True | True | A `result` |
    """

    number: int
    """Calls are numbered in the order in which they were made."""
    name: str
    text: str = ""
    """The call, in short."""
    fingerprint: str = ""
    id: str = ""
    """What `current_call` gave it."""
    asked: Asked | None = None
    was_refused: bool = False
    began: bool = False
    returned: bool | None = None
    outcome: str = ""
    """Its result or its error, in short."""

    # The rest is kept only if the turn may have to be run again.
    arguments: Packed | None = None
    """The positional and the named ones, as the model gave them."""
    result: Packed | None = None
    failure: Failure | None = None

    @property
    def is_due(self) -> bool:
        """It has been approved, and nobody has tried to make it."""
        is_approved = self.asked is not None and self.asked.status == "approved"
        return is_approved and not (self.began or self.failure)
