import contextlib
import json
import statistics
import time

from tests.harness import VENV, Node

PEERS = VENV.parent / "peers" / "bin"


def medians(contenders, rounds):
    """Runs each in turn, `rounds` times over. Each returns the seconds that it measured."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            samples[name].append(measure())
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def clocked(work):
    return lambda: timed(work)


def contest(work, sides, rounds, *targets):
    """Prints show()'s arguments as JSON. `targets` are (peers, ratio). The first round warms up."""
    medians(sides, 1)
    seconds = medians(sides, rounds)
    for peers, ratio in targets:
        chosen = {name: seconds[name] for name in ["opkiln", *peers]}
        print(json.dumps([work, chosen, ratio]), flush=True)


def show(work, seconds, target):
    """The first entry is opkiln's. The ratio is against the best of the others."""
    ours, *peers = seconds.values()
    figures = ", ".join(f"{name} {value * 1e3:,.1f} ms" for name, value in seconds.items())
    ratio = min(peers) / ours
    print(f"{work}: {figures}; {ratio:.2f}x ({verdict(ratio >= target)} {target}x)", flush=True)


def verdict(met):
    return "meets" if met else "MISSES"


@contextlib.contextmanager
def new_node(folder):
    node = Node(folder / "home")
    try:
        yield node
    finally:
        node.stop()
