"""Writes each value as a record of its own, so that one that fails to load costs no other.

A trial pass finds those that cannot be pickled, and the objects that several reach. Such shared
objects go into records before the values that need them, which refer to them by place.

A pickler remembers each object that it has met, and for millions that can take more memory than is
left. So a large container is written empty, and is then filled piece by piece.
"""

import collections
import contextlib
import itertools
import sys
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from codeact_guest.kernel.snapshot import pieces
from codeact_guest.kernel.snapshot.job import Job
from codeact_guest.kernel.snapshot.pickler import Pickler, Surroundings
from codeact_guest.kernel.snapshot.records import Counter, TooLong, Writer
from codeact_guest.kernel.snapshot.reducers import is_named

# A place is a record's number and an object's position in it.
PLACES = 2**32

_RECORD_COST = 100
_PLACE_COST = 12
# pickle writes frames of 64 KiB. A value that takes more than these is split, if it can be.
_MAX_FRAMES = 8
_MAX_SPLIT_DEPTH = 6
_FIRST_PIECE = 1024
_MAX_PIECE = 32768
# In the trial pass, the place of a container that is written empty.
_WRITTEN_EMPTY = -1


@dataclass
class _Record:
    """One that will be written, after the records of its shared objects."""

    kind: str
    """ "empty" or "items" for a large container, or else the kind that was given to `add`."""
    name: str
    value: Any
    count: int = 0
    """Of "items": how many of the container's next items it has."""
    shareable: list[object] = field(default_factory=list)
    """It keeps them alive, or another object could take the id of one."""
    batches: list[list[object]] = field(default_factory=list)


class Values:
    def __init__(self, job: Job, surroundings: Surroundings, room: int) -> None:
        self.room = room
        """What the values leave of it."""
        self.surroundings = surroundings
        self._job = job
        self._records: list[_Record] = []
        self._trial_places: dict[int, int] = {}
        self._borrowers: dict[int, int] = {}  # For each place, a hash of their names.

    def add(self, kind: str, name: str, value: Any) -> None:
        """Try to pickle it. If that raises, it is left out."""
        known = len(self._records)
        room = self.room
        try:
            self._job.announce(name)
            record = _Record(kind, name, value)
            if not self._try_if_short(record, value):
                self._split(name, value, _MAX_SPLIT_DEPTH)
                self._try(record, value)
        except Exception:
            self._forget_records_from(known)
            self.room = room
            raise

    # The trial pass.

    def _try_if_short(self, record: _Record, value: Any) -> bool:
        try:
            self._try(record, value, _MAX_FRAMES)
        except TooLong:
            return False
        return True

    def _try(self, record: _Record, value: Any, max_frames: int | None = None) -> None:
        counter = Counter(self._job, self.room, max_frames)
        pickler = Pickler(counter, self.surroundings, self._trial_places)
        try:
            pickler.dump(value)
        finally:
            pickler.clear_memo()
        if record.kind == "items":
            pickler.written.pop(0)  # The piece itself, which is made anew in the second pass.
            value.clear()  # Or it would count as a second owner of each item.

        record.shareable = _shareable(pickler.written)
        first_place = len(self._records) * PLACES
        self._records.append(record)
        self._trial_places.update(zip(map(id, record.shareable), itertools.count(first_place)))
        for place in set(pickler.borrowed) - {_WRITTEN_EMPTY}:
            self._borrowers[place] = hash((self._borrowers.get(place), record.name))
        self.room = counter.room - _RECORD_COST - _PLACE_COST * len(pickler.borrowed)

    def _split(self, name: str, value: Any, depth: int) -> None:
        """Make records of the large containers in a value, which is then small."""
        if not depth or id(value) in self._trial_places:
            return
        if pieces.can_be_filled(value):
            self._add_in_pieces(name, value, depth)
            return
        for part in pieces.parts_of(value):
            if self._is_long(part):
                self._split(name, part, depth - 1)

    def _is_long(self, value: Any) -> bool:
        counter = Counter(self._job, self.room, _MAX_FRAMES)
        try:
            Pickler(counter, self.surroundings, self._trial_places, ()).dump(value)
        except TooLong:
            return True
        return False

    def _add_in_pieces(self, name: str, container: Any, depth: int) -> None:
        self._records.append(_Record("empty", name, container, shareable=[container]))
        self._trial_places[id(container)] = _WRITTEN_EMPTY
        items = pieces.items_of(container)
        put_back: collections.deque[Any] = collections.deque()
        size = _FIRST_PIECE
        while True:
            piece = [put_back.popleft() for _ in range(min(size, len(put_back)))]
            piece += itertools.islice(items, size - len(piece))
            if not piece:
                return
            record = _Record("items", name, container, len(piece))
            if self._try_if_short(record, piece):
                size = min(pieces.even(size * 1.2 + 2), _MAX_PIECE)
            elif len(piece) > pieces.SMALLEST:
                put_back.extendleft(reversed(piece))
                size = max(pieces.even(len(piece) / 4), pieces.SMALLEST)
            else:
                for item in piece:
                    if self._is_long(item):
                        self._split(name, item, depth - 1)
                self._try(record, piece)

    def _forget_records_from(self, known: int) -> None:
        for record in self._records[known:]:
            for value in record.shareable:
                place = self._trial_places.pop(id(value), _WRITTEN_EMPTY)
                self._borrowers.pop(place, None)
        del self._records[known:]

    # The second pass.

    def write(self, writer: Writer) -> None:
        self._batch_shared_objects()
        places: dict[int, int] = {}
        numbers = itertools.count()
        items: dict[int, Iterator[Any]] = {}
        failed: set[str] = set()
        for record in self._records:
            if record.name in failed:
                continue
            failed.add(record.name)
            with self._job.skipping(record.name):
                self._job.announce(record.name)
                if record.kind == "empty":
                    items[id(record.value)] = pieces.items_of(record.value)
                    self._write_empty(writer, record, next(numbers), places)
                elif record.kind == "items":
                    piece = list(itertools.islice(items[id(record.value)], record.count))
                    self._write_shared(writer, record, piece, numbers, places)
                    with writer.record("items", record.name, places[id(record.value)]):
                        Pickler(writer, self.surroundings, places, ()).dump(piece)
                else:
                    self._write_shared(writer, record, record.value, numbers, places)
                    with writer.record(record.kind, record.name):
                        Pickler(writer, self.surroundings, places, ()).dump(record.value)
                failed.discard(record.name)

    def _batch_shared_objects(self) -> None:
        """Those with the same borrowers stand or fall together. The inner come before the outer."""
        batches: dict[tuple[int, int], list[object]] = collections.defaultdict(list)
        for place in sorted(self._borrowers, reverse=True):
            owner, position = divmod(place, PLACES)
            batches[owner, self._borrowers[place]].append(self._records[owner].shareable[position])
        self._borrowers.clear()
        for (owner, _), objects in batches.items():
            self._records[owner].batches.append(objects)

    def _write_empty(
        self, writer: Writer, record: _Record, number: int, places: dict[int, int]
    ) -> None:
        with writer.record("shared", record.name, number):
            pickler = Pickler(writer, self.surroundings, places, ())
            pickler.dump(None)
            pickler.dump([pieces.empty_like(record.value)])
        places[id(record.value)] = number * PLACES

    def _write_shared(
        self,
        writer: Writer,
        record: _Record,
        value: object,
        numbers: Iterator[int],
        places: dict[int, int],
    ) -> None:
        """Each record has two pickles: the objects, and then those of them that get a place."""
        for objects in self._in_safe_order(record.batches, value, places):
            number = next(numbers)
            with writer.record("shared", record.name, number):
                pickler = Pickler(writer, self.surroundings, places, self._trial_places)
                pickler.dump(objects)
                placed = list(pickler.written)
                pickler.dump(placed)
            places.update(zip(map(id, placed), itertools.count(number * PLACES)))

    def _in_safe_order(
        self, batches: list[list[object]], value: object, places: Mapping[int, int]
    ) -> Iterator[list[object]]:
        """What leads back to the value goes with that: a circle is safest entered from there."""
        has_circle = False
        for objects in batches:
            if any(one is value for one in objects) or self._leads_to(value, objects, places):
                has_circle = True
            else:
                yield objects
        if has_circle:
            yield [value]

    def _leads_to(self, value: object, objects: list[object], places: Mapping[int, int]) -> bool:
        if id(value) not in self._trial_places:  # Nothing else holds it.
            return False
        counter = Counter(self._job, 2**62)
        with contextlib.suppress(_Found):
            Pickler(counter, self.surroundings, places, _Watch(id(value))).dump(objects)
            return False
        return True


class _Found(Exception):
    pass


class _Watch:
    """Ends a pickler's walk as soon as it comes to an object."""

    def __init__(self, key: int) -> None:
        self._key = key

    def __contains__(self, key: object) -> bool:
        if key == self._key:
            raise _Found
        return False


def _shareable(objects: list[object]) -> list[object]:
    """Those with a second owner. Noting millions of others could cost the guest its memory."""
    found: dict[int, object] = {}
    objects.reverse()  # A parent is taken first, since it may be a copy that is then let go.
    one_owner = [[0]]
    objects.append(one_owner[0])  # To learn what one owner counts as.
    count_of_one = 0
    while objects:
        value = objects.pop()
        found.pop(id(value), None)  # The list itself was its second owner, if it came twice.
        count = sys.getrefcount(value)
        count_of_one = count_of_one or count
        if count > count_of_one and not _is_found_by_name(value):
            found[id(value)] = value
    return list(found.values())


def _is_found_by_name(value: object) -> bool:
    return issubclass(type(value), type | types.FunctionType) and is_named(value)
