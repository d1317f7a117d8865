"""Three workers on one store, killed at seeded moments. `make chaos` runs this."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from codeact import Store
from tests.chaos.chat_worker import IDS, make_agent, serve
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(1200)

KILLS = int(os.environ.get("KILLS", "40"))


def start(url, ledger, seed):
    command = [sys.executable, "-m", "tests.chaos.chat_worker", url, "bubblewrap", ledger, seed]
    worker = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    assert worker.stdout.readline() == "ready\n"
    return worker


def kill(worker):
    with worker:
        worker.kill()
    assert worker.returncode == -signal.SIGKILL, "it had failed by itself"


def test_no_returned_call_is_lost_and_no_effect_happens_twice(url, tmp_path):
    ledger = tmp_path / "ledger"
    seeded = random.Random(0)
    workers = [start(url, ledger, seed) for seed in range(3)]
    try:
        for number in range(KILLS):
            time.sleep(seeded.uniform(0.2, 2.5))
            kill(workers.pop(seeded.randrange(3)))
            workers.append(start(url, ledger, 3 + number))
    finally:
        for worker in workers:
            kill(worker)

    agent, write = make_agent("bubblewrap", ledger)
    answered = {}
    statuses = Counter()
    unknown = 0
    for id in IDS:
        with Store(url) as store, agent.conversation(id=id, store=store) as chat:
            calls = len(chat.history)

            def has_answered_another(chat=chat, calls=calls):
                serve(chat, seeded, write)
                return any(call.prediction for call in chat.history[calls:])

            assert eventually(has_answered_another, 60)
            history = chat.history
            statuses.update(call.status for call in history)
            predictions = [call.prediction for call in history if call.prediction]
            answered[id] = [call.inputs["question"] for call in history if call.prediction]
            unknown += str([one.history for one in predictions]).count("outcome is unknown")
            # Each answer is the sandbox's own list, so messages and state were stored together.
            for count, prediction in enumerate(predictions, 1):
                assert prediction.answer == answered[id][:count]

    lines = [json.loads(line) for line in ledger.read_text().splitlines()]
    effects = [line for line in lines if line["kind"] == "effect"]
    returned = [line for line in lines if line["kind"] == "returned"]
    approved = {line["what"] for line in lines if line["kind"] == "approved"}
    paid = {line["what"] for line in effects if line["what"].startswith("pay")}
    print(f"{dict(statuses)}, {len(effects)} effects, {len(paid)} approved, {unknown} unknown")
    for line in returned:
        assert line["served"] == answered[line["chat"]][: len(line["served"])]
    assert max(Counter(line["what"] for line in effects).values()) == 1
    assert len({line["id"] for line in effects}) == len(effects)
    assert paid <= approved
    assert paid and len(returned) > len(IDS) and statuses["failed"]
