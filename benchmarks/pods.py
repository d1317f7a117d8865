"""Pods beside a plain pod and a plain exec. `make bench-cluster` runs this in the test cluster."""

import contextlib
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.measure import interleave, report, timed
from benchmarks.starts import first_result
from benchmarks.steps import OUTPUT, STEP, after_a_pause, step, tool_call
from codeact import Kubernetes, Policy, Pool, Sandbox
from tests.support.cluster import kubectl

AT_ONCE, IDLE = 30, 30
PARTS = "kube-apiserver", "etcd", "kube-scheduler", "kubelet", "containerd", "containerd-shim"


def kubectl_run() -> float:
    started = time.perf_counter()
    run = "-n", "relaxed", "run", "plain", "--restart=Never", f"--image={Kubernetes().image}"
    kubectl(*run, "--", "sleep", "600")
    kubectl("-n", "relaxed", "wait", "--for=condition=Ready", "pod/plain")
    kubectl_exec()
    return time.perf_counter() - started


def kubectl_exec() -> None:
    assert kubectl("-n", "relaxed", "exec", "plain", "--", "python", "-c", STEP) == OUTPUT


def remove_plain() -> None:
    kubectl("-n", "relaxed", "delete", "pod", "plain", "--force")


def usage() -> dict[str, tuple[float, int]]:
    """Processor seconds and private bytes, for each part of the cluster and for this process."""
    found = dict.fromkeys([*PARTS, "this host"], (0.0, 0))
    for process in psutil.process_iter(["name"]):
        name = "this host" if process == psutil.Process() else process.info["name"]
        name = "containerd-shim" if name.startswith("containerd-shim") else name
        if name in found:
            with contextlib.suppress(psutil.Error):
                cost = sum(process.cpu_times()[:2]), process.memory_full_info().uss
                found[name] = found[name][0] + cost[0], found[name][1] + cost[1]
    return found


def many() -> None:
    boxes = [Sandbox("kubernetes", policy=Policy(cpus=0.5)) for _ in range(AT_ONCE)]
    with ThreadPoolExecutor(AT_ONCE) as threads, contextlib.ExitStack() as stack:
        stack.callback(lambda: list(threads.map(Sandbox.close, boxes)))
        empty, threads_before = usage(), threading.active_count()
        seconds = timed(lambda: list(threads.map(step, boxes)))()
        started = usage()
        time.sleep(IDLE)
        idle = usage()
        steps = [after_a_pause(timed(functools.partial(step, box))) for box in boxes * 10]
        stepped, stepping = usage(), sum(steps) + 0.05 * len(steps)
        each = (threading.active_count() - threads_before) / AT_ONCE - 1
    print(f"\n{AT_ONCE} at once: all answered in {seconds:.1f} s; {each:.0f} host threads each")
    print(f"  {'For each sandbox':<18}{'start':>10}{'idle':>14}{'step':>10}{'memory':>12}")
    for name in empty:
        a, b, c, d = (taken[name][0] for taken in (empty, started, idle, stepped))
        print(
            f"  {name:<18}{(b - a) / AT_ONCE * 1e3:>7.0f} ms{(c - b) / AT_ONCE / IDLE:>9.3%} core"
            f"{(d - c - (c - b) * stepping / IDLE) / len(steps) * 1e3:>7.1f} ms"
            f"{(idle[name][1] - empty[name][1]) / AT_ONCE / 2**20:>8.1f} MiB"
        )
    report(f"A step, with {AT_ONCE} alive", {"codeact": steps})


def main() -> None:
    with Pool("kubernetes", 1) as pool:
        contenders = {
            "codeact": lambda: first_result("kubernetes"),
            "codeact, from a pool": lambda: first_result(pool),
            "kubectl run, wait and exec": lambda: (kubectl_run(), remove_plain())[0],
        }
        report("First result, in a pod", interleave(contenders, rounds=7))
    kubectl_run()
    with Sandbox("kubernetes", tools={"echo": lambda n: n}) as box:
        contenders = {"codeact": timed(lambda: step(box)), "kubectl exec": timed(kubectl_exec)}
        paced = {name: functools.partial(after_a_pause, one) for name, one in contenders.items()}
        report("Later step, in a pod, 50 ms apart", interleave(paced, rounds=10, turn=0.5))
        report("Host tool call", interleave({"codeact": lambda: tool_call(box)}, rounds=7))
    remove_plain()
    many()


if __name__ == "__main__":
    main()
