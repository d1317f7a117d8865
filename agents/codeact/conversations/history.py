"""What a conversation remembers from call to call."""

import copy
import dataclasses
import secrets
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from codeact.errors import ContextWindowError
from codeact.prompting import prompts
from codeact.prompting.transcript import Transcript

# A request that kills each worker must not fill the context with notes.
_MAX_CUT_OFF = 20


class Kept(NamedTuple):
    """What of a call stays in the conversation."""

    inputs: bool
    request: bool


class _CallUnderWay(NamedTuple):
    transcript: Transcript
    model: str
    system: str


@dataclasses.dataclass
class History:
    """A call works on a copy, which `end` takes over."""

    id: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))
    last_run: str | None = None
    calls: list[Transcript] = dataclasses.field(default_factory=list)
    untold: dict[str, str] = dataclasses.field(default_factory=dict)
    """The inputs of calls that failed before the model had replied."""
    model: str = ""
    cut_off: list[str] = dataclasses.field(default_factory=list)
    """What the model has yet to be told of each call that was cut off."""
    _system: str = ""
    _current: _CallUnderWay | None = None

    @property
    def given(self) -> set[str]:
        """The inputs that may be left out."""
        return {*self.untold, *(name for call in self.calls for name in call.inputs)}

    def begin(self, transcript: Transcript, model: str) -> None:
        """Put the earlier calls before a new call's transcript."""
        transcript.earlier = copy.deepcopy(self.calls)
        for call in transcript.earlier:  # Or an older value could be said again.
            for name in call.inputs.keys() & {*self.untold, *transcript.inputs}:
                del call.inputs[name]
        transcript.recall(self.untold)
        transcript.task = prompts.sections(*self.cut_off, transcript.task)
        if model != self.model:  # It may not see.
            transcript.forget_images()
        if model != self.model or transcript.system != self._system:
            transcript.forget_signatures()
        self._current = _CallUnderWay(transcript, model, transcript.system)

    def resume(self, transcript: Transcript, model: str, *, said: str, is_signed: bool) -> None:
        """Make `transcript` that of the last call, which was paused, but for its system prompt."""
        *earlier, paused = copy.deepcopy(self.calls)
        for part in ("task", "turns", "dropped", "retold", "images", "inputs", "reminder"):
            setattr(transcript, part, getattr(paused, part))
        transcript.earlier = earlier
        transcript.under_way = said
        transcript.lacks_signatures = is_signed
        transcript.forget_signatures()
        if model != self.model:
            transcript.forget_images()
        self._current = _CallUnderWay(transcript, model, transcript.system)

    def pause(self, run: str) -> tuple[str, bool]:
        """Keep the call as it stands. Return its last reply, and whether any is signed."""
        assert self._current
        call = self._current.transcript
        said = call.under_way
        call.under_way = ""
        self.last_run = run
        self._keep(self._current, "")
        self._current = None
        return said, call.is_signed

    def end_paused(self, said: str) -> None:
        call = self.calls[-1]
        call.add(said, prompts.observed(None, prompts.STOPPED))
        call.ending = prompts.UNANSWERED

    def abandon(self) -> None:
        """Keep nothing of the call that has begun."""
        self._current = None

    def add_note(self, note: str) -> None:
        self.cut_off = [*self.cut_off, note][-_MAX_CUT_OFF:]

    def end(
        self,
        run: str,
        ending: str,
        failure: BaseException | None = None,
        tool_calls: Sequence[str] = (),
    ) -> Kept:
        """A request that got no reply is not kept, since it may be what the model cannot take."""
        current = self._current
        self._current = None
        if current is None:
            return Kept(inputs=False, request=False)
        call = current.transcript
        if call.under_way:
            call.add(call.under_way, prompts.observed(None, prompts.stopped(tool_calls)))
        if isinstance(failure, ContextWindowError) and not call.turns:
            return Kept(inputs=False, request=False)

        self.last_run = run
        if failure and not call.turns:
            self.untold |= call.inputs
            self.forget_inputs(call.pictured)
            return Kept(inputs=True, request=False)

        self._keep(current, ending)
        return Kept(inputs=True, request=True)

    def _keep(self, current: _CallUnderWay, ending: str) -> None:
        call = current.transcript
        self.calls = [*call.earlier, call]
        self.untold = {}
        self.cut_off = []
        self.model = current.model
        self._system = current.system
        call.earlier = []
        call.ending = ending

    def forget_inputs(self, names: Iterable[str]) -> None:
        for name in names:
            for inputs in (self.untold, *(call.inputs for call in self.calls)):
                inputs.pop(name, None)
