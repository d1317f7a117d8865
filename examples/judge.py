"""Judges 200 made-up programs, each by its stdin and the output that is expected."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from codeact import Policy, Sandbox

RIGHT, WRONG = "print(sum(map(int, input().split())))", "print(max(map(int, input().split())))"
PROGRAMS = [RIGHT] * 150 + [WRONG] * 47 + ["while True: pass", "b'x' * 10**9", "1 / 0"]


def judge(number: int) -> str:
    command, stdin = ["python", "-I", "-c", PROGRAMS[number]], f"{number} 1 2\n"
    done = box.exec(command, stdin=stdin, cpu_time=1, memory="64m", timeout=20)
    if done.status != "ok":
        return done.status
    return "accepted" if done.stdout.split() == [str(number + 3)] else "wrong_answer"


with Sandbox("container", policy=Policy(cpus=2)) as box, ThreadPoolExecutor(2) as threads:
    for verdict, count in Counter(threads.map(judge, range(len(PROGRAMS)))).items():
        print(f"{verdict}: {count}")
