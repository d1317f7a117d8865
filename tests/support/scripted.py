"""A guest in this process that follows a script, and a clock that a test moves.

They test the host's own logic. Nothing here stands in for the boundary.
"""

import asyncio
import json
import threading
import time

from codeact import PolicyError
from codeact_harness.common import io_loop
from codeact_harness.executors.base import Executor, Guest
from codeact_harness.executors.build.source import source_digest
from codeact_proto import PROTOCOL_VERSION, codec
from codeact_proto.chunks import Assembler
from codeact_proto.v1 import executor_pb2 as wire


class Clock:
    def __init__(self):
        self.time = 0.0

    def now(self):
        return self.time

    def sleep_time(self, until):
        return 0.002

    def advance(self, seconds):
        self.time += seconds

    def run_until(self, condition, tick=0.05, limit=200):
        """Let time pass in ticks, each long enough for the waiters to see."""
        end = self.time + limit
        while not condition():
            assert self.time < end, "it never happened"
            self.advance(tick)
            time.sleep(0.003)


class ScriptedGuest(Guest):
    """A step's code is one word, which says how the step goes.

    ok, answer, print: it finishes.    hang: until it is interrupted.    stuck: until it is killed.
    frozen: never.    crash: it rolls back a step.    wipe: it loses all.    vanish: the guest ends.
    set NAME: it makes a variable, which a snapshot skips if its name begins with "open".
    """

    def __init__(self, name, grants):
        self.name, self.grants = name, grants
        self.closed = False
        self.steps, self.stops, self.tools, self.chunks = [], [], [], 0
        self.on_chunk = lambda: None
        self.answers_pings = True
        self.names, self.saves = [], 0
        self._snapshot = b""
        self._replies = asyncio.Queue()
        self._assembler = Assembler(2**40)
        self._running = None

    is_behind = False

    async def receive(self):
        return await self._replies.get()

    async def drain(self):
        pass

    def disconnect(self):
        self.vanish()

    def say(self, **fields):
        io_loop.call(self._replies.put_nowait, wire.GuestMessage(**fields))

    def finish(self, **fields):
        step, self._running = self._running.step, None
        self.say(finished=wire.Finished(step=step, **fields))

    def vanish(self):
        io_loop.call(self._replies.put_nowait, None)

    def stop_step(self, step, *, kill):
        self.stops.append("kill" if kill else "interrupt")
        code = self._running and self._running.code
        if code == b"hang":
            self.finish(error=wire.Error(type="KeyboardInterrupt"))
        elif code == b"stuck" and kill:
            self._die(step - 1)

    def check(self, ready):
        pass

    def close(self):
        self.closed = True

    def stderr_tail(self):
        return ""

    def send(self, message):
        match message.WhichOneof("body"):
            case "hello":
                ready = wire.Ready(protocol=PROTOCOL_VERSION, source_digest=source_digest())
                self.say(ready=ready)
            case "assignment":
                self.tools = [tool.name for tool in message.assignment.tools]
            case "chunk":
                self.chunks += 1
                self._assembler.add(message.chunk.offset, message.chunk.data)
                self.on_chunk()
            case "snapshot_task":
                self._task = message.snapshot_task
                if not self._task.restores:
                    self._save()
            case "snapshot_chunk":
                self._restore(message.snapshot_chunk.data)
            case "run":
                self._run(message.run)
            case "list_files":
                self.say(done=wire.Done(value=payload({})))
            case "preload" | "end_upload" if self.answers_pings:
                self.say(done=wire.Done())

    def _run(self, run):
        data = self._assembler.take(run.variables.inline, run.variables.chunked_size)
        self._running, code = run, run.code.decode()
        self.steps.append((code, codec.decode(data, 2**40) if data else {}))
        if code == "answer":
            self.say(answer=wire.Answer(arguments=payload(((42,), {}))))
        if code in ("print", "hang"):
            self.say(output=[wire.Output(data=b"hello")])
        if code.startswith("set "):
            self.names.append(code.removeprefix("set "))
        if code in ("ok", "answer", "print") or code.startswith("set "):
            self.finish()
        elif code in ("crash", "wipe"):
            self._die(run.step - 1 if code == "crash" else 0)
        elif code == "vanish":
            self.vanish()

    def _save(self):
        self.saves += 1
        skipped = [name for name in self.names if name.startswith("open")]
        saved = [name for name in self.names if name not in skipped]
        self.say(chunk=wire.Chunk(data=json.dumps(saved).encode()))
        named = [wire.Named(name=name, text="it is open") for name in skipped]
        self.say(snapshot_done=wire.SnapshotDone(number=self._task.number, skipped=named))

    def _restore(self, data):
        self._snapshot += data
        if not data:
            self.names = json.loads(self._snapshot)
            self.say(snapshot_done=wire.SnapshotDone(number=self._task.number))

    def _die(self, restored):
        step, self._running = self._running.step, None
        self.say(died=wire.Died(step=step, restored_step=restored, cause="was killed"))


class ScriptedExecutor(Executor):
    """Clear `gate` to hold up starts. A policy with the variable REFUSE cannot start."""

    def __init__(self):
        self.guests, self.builds, self.starts = [], 0, 0
        self.gate = threading.Event()
        self.gate.set()

    def __repr__(self):
        return "scripted"

    def build(self, progress=None):
        self.builds += 1
        return "scripted"

    def describe(self, policy, grants):
        return ["It is scripted."]

    def start(self, policy, grants, identity):
        self.starts += 1
        assert self.gate.wait(30)
        if "REFUSE" in policy.env:
            raise PolicyError("refused")
        self.guests.append(guest := ScriptedGuest(f"g{len(self.guests)}", grants))
        return guest


def payload(value):
    return wire.Payload(inline=bytes(codec.encode(value, 1000)))
