"""One of several workers that serve the same conversations until they are killed.

Usage: python -m tests.chaos.chat_worker URL EXECUTOR LEDGER SEED

The ledger is outside the store. It gets a line for each effect, and for each call that returned.
"""

import contextlib
import json
import random
import re
import secrets
import sys
import time

from codeact import ApprovalPending, CodeAct, ConflictError, Store, Tool, current_call
from tests.support.model_server import python

IDS = ["ann", "bob", "eve"]
# The variable `served` must have exactly the requests that were answered.
FINISH = "served = [*globals().get('served', []), question]; final_answer(served)"
STEPS = [
    "notify(question)",
    "notify(question); pay(question); notify(question + ' paid')",
    "import asyncio; await asyncio.gather(*(pay(f'{question} {n}') for n in range(3)))",
    "for n in range(2): pay(f'{question} {n}')",
    "import os; print(os.urandom(8)); pay(question)",
]


def model(messages):
    """It never makes a call twice, so a second effect is the product's fault."""
    last = messages[-1]["content"]
    if last.startswith("Observation"):
        return python(FINISH)
    kind = re.findall(r"question = '(\d)", last)[-1]
    return python(STEPS[int(kind)])


def make_agent(executor, ledger):
    def write(kind, **fields):
        with open(ledger, "a") as file:
            file.write(json.dumps({"kind": kind, **fields}) + "\n")

    def effect(name):
        def tool(what: str):
            time.sleep(0.03)
            write("effect", what=f"{name} {what}", id=current_call().id)
            time.sleep(0.03)

        return tool

    tools = [Tool(effect("notify"), "notify"), Tool(effect("pay"), "pay", approve="later")]
    return CodeAct(tools=tools, lm=model, executor=executor), write


def serve(chat, seeded, write):
    history = chat.history
    with contextlib.suppress(ApprovalPending, ConflictError):
        if history and history[-1].status == "waiting":
            approvals = [one for one in chat.pending if seeded.random() < 0.8]
            for approval in approvals:
                write("approved", what=f"pay {approval.arguments['what']}")
            served = chat.resolve({approval.id: True for approval in approvals}).answer
        else:
            served = chat(question=f"{seeded.randrange(len(STEPS))}-{secrets.token_hex(4)}").answer
        write("returned", chat=chat.id, served=served)


def main(url, executor, ledger, seed):
    seeded = random.Random(seed)
    agent, write = make_agent(executor, ledger)
    store = Store(url, wait=0.2, claim_timeout=2)
    chats = [agent.conversation(id=id, store=store) for id in IDS]
    print("ready", flush=True)
    give_up_at = time.monotonic() + 600
    while time.monotonic() < give_up_at:
        serve(seeded.choice(chats), seeded, write)


if __name__ == "__main__":
    main(*sys.argv[1:])
