"""Twenty runs with a real local model. Each must end in a prediction or a clear error.

It looks for hangs and leaks, and says nothing about task success. Start an OpenAI-compatible
server, and run: TRIAL_URL=http://127.0.0.1:8080/v1 make trial
"""

import os
import sys
import tempfile
import time
from collections import Counter

from benchmarks.leaks import census, leaks
from codeact import LM, Budget, CodeAct, CodeActError, Policy, ReAct
from codeact_harness.common.threads import in_thread

RUNS, HANG = 20, 300
QUESTIONS = [
    "What is 17 times 23?",
    "How many kettles are in stock?",
    "What is the sum of the first 100 squares?",
    "How many letters has the word isolation?",
    "How many kettles and toasters are in stock together?",
]


def stock(item: str) -> int:
    """How many of an item are in stock."""
    return len(item)


def attempt(agent: CodeAct | ReAct, question: str) -> str:
    try:
        prediction = agent(question=question)
    except CodeActError as error:
        print(f"    {str(error)!r:.200}")
        return type(error).__name__
    assert type(prediction.answer) is int
    return f"a prediction, by {prediction.stop_reason}"


def main(url: str) -> list[str]:
    name = f"openai/{os.environ.get('TRIAL_MODEL', 'local')}"
    lm = LM(name, api_base=url, api_key="none", max_tokens=200, max_retries=0)
    shared = {"max_iters": 3, "lm": lm, "budget": Budget(time=120)}
    signature, policy = "question -> answer: int", Policy(timeout=5)
    agents = {
        "CodeAct, auto": CodeAct(signature, [stock], policy=policy, **shared),
        "CodeAct, Pyodide": CodeAct(signature, [stock], executor="pyodide", **shared),
        "ReAct": ReAct(signature, [stock], **shared),
    }
    outcomes: Counter[str] = Counter()
    for number in range(RUNS):
        (label, agent), started = list(agents.items())[number % len(agents)], time.monotonic()
        question = QUESTIONS[number % len(QUESTIONS)]
        outcome = in_thread(lambda a=agent, q=question: attempt(a, q)).result(HANG)
        outcomes[outcome] += 1
        print(f"{number + 1:>2} {label}: {outcome}, {time.monotonic() - started:.0f} s", flush=True)
        if number == len(agents) - 1:  # by now, all that is kept for good has been loaded
            before = census("each agent once")
    print(dict(outcomes))
    return leaks(before, census(f"{RUNS} runs"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        leaked = main(os.environ.get("TRIAL_URL") or sys.exit(__doc__))
    sys.exit(f"Leaked: {', '.join(leaked)}" if leaked else 0)
