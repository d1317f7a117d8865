"""Whether an answer rests on something that the model has seen.

A model sees no result until its reply has ended. A value that it types is therefore either one that
it has read, or a guess.
"""

import re
from collections.abc import Iterable
from decimal import Decimal

from codeact.replies import numbers
from codeact.replies.typed_answers import typed_answer
from codeact_proto.preview import preview

_MAX_ANSWER = 100_000
_MAX_CLAIMS = 20


class Evidence:
    """What one call's model has read, and what it has been caught guessing."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._beside_code: list[tuple[str, str]] = []
        self._guesses: list[str] = []

    def add(self, *texts: str) -> None:
        self._texts += texts

    def add_beside_code(self, text: str, code: str) -> None:
        """For text that may repeat the model's own code, as a traceback or a variable does."""
        self._beside_code.append((text, code))

    def unseen_number(self, value: object) -> Decimal | None:
        """The first number within `value` that has not been read, even before rounding."""
        wanted = list(numbers.within(value))
        if not wanted:  # As in most calls, which then never search a long conversation.
            return None
        known = self._known_numbers()
        return next((one for one in wanted if not numbers.rounds(one, known)), None)

    def guess_in(self, code: str, answer: object) -> str | None:
        """The part of a step's answer that the model made up, in this step or an earlier one.

        A number that it types after a print is a guess unless it has been read. Other text is one
        only if a comment gives it as a result, since "done" claims nothing about the output.
        """
        typed = typed_answer(code)
        number = self.unseen_number(typed.values)
        if number is not None:
            self._guesses.append(str(number))
            return str(number)

        literals = preview(typed.literals, _MAX_ANSWER)
        given = preview(answer, _MAX_ANSWER)
        claims = [claim for claim in typed.comments[:_MAX_CLAIMS] if _mentions(literals, claim)]
        repeated = [guess for guess in self._guesses if _mentions(given, guess)]
        guess = self._first_unseen([*claims, *repeated])
        if guess is not None:
            self._guesses.append(guess)
        return guess

    def _known_numbers(self) -> list[Decimal]:
        known = {number for text in self._texts for number in numbers.in_text(text)}
        for text, code in self._beside_code:
            known |= set(numbers.in_text(text)) - set(numbers.in_text(code))
        return sorted(known)

    def _first_unseen(self, claims: Iterable[str]) -> str | None:
        for claim in claims:
            if numbers.is_number(claim):
                is_seen = self.unseen_number(claim) is None
            else:
                is_seen = any(_mentions(text, claim) for text in self._texts)
            if not is_seen:
                return claim
        return None


def _mentions(text: str, claim: str) -> bool:
    """As a whole word or number, in any letter case. 41 and 41.0 are the same."""
    whole = rf"(?<![\w.-]){re.escape(claim.removesuffix('.0'))}(?!\w|\.0*+[1-9])"
    return bool(re.search(whole, text, re.IGNORECASE))
