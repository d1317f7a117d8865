"""What the judge's tests share."""

from codeact import Case

SUM = [Case(stdin="1 2", expected="3"), Case(stdin="20 22\n", expected="42\n")]
HONEST = "print(sum(map(int, input().split())))\n"

CALL = [Case(call="add", args=(1, 2), expected=3)]
CHECK = [Case(call="add", check="def check(candidate):\n    assert candidate(20, 22) == 42")]
ADD = "def add(a, b):\n    return a + b\n"

BURN = """
import time
def burn(seconds):
    while time.process_time() < seconds:
        pass
"""


def verdicts(report):
    return [result.verdict for result in report.results]
