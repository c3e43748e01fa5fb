"""The status client on a history of 100,000 builds, and hits beside its writer."""

import sqlite3
import statistics

from tests.bench.timing import new_node, timed, verdict
from tests.harness import Op

BUILDS = 100_000


def measure(folder):
    op = Op(folder / "op")
    with new_node(folder) as node:
        node.build(op)
        node.stop()
        with sqlite3.connect(node.instance / "history.db") as history:
            # Copies of the real build, as 200 ops of 5,000 jobs over 60 days.
            copies = f"WITH RECURSIVE n(i) AS (SELECT {BUILDS} UNION ALL SELECT i - 1 FROM n WHERE i > 1) "
            history.execute(
                copies
                + "INSERT INTO builds SELECT time - i * 50, 'op' || (i % 200), i / 20, report FROM n, (SELECT * FROM builds LIMIT 1)"
            )
            history.execute(
                copies
                + "INSERT INTO requests SELECT time - i * 50, 'op' || (i % 200), outcome, key, path, i / 20, seconds FROM n, (SELECT * FROM requests LIMIT 1)"
            )
        history.close()
        node.opkiln("start")

        def milliseconds(*args, runs=15):
            return sorted(
                timed(lambda: node.opkiln(*args, timeout=None)) * 1e3 for _ in range(runs)
            )

        for command in (
            "status",
            "why op7",
            "list",
            "list op7",
            "list --job 77",
            "list --since 1d",
            "list --since 90d",
        ):
            median = statistics.median(milliseconds(*command.split()))
            print(f"opkiln {command}: {median:.1f} ms ({verdict(median < 50)} 50 ms)")

        free = milliseconds("build", op, runs=300)
        # Another process holds the database's write lock, so each batch waits its full second.
        blocker = sqlite3.connect(node.instance / "history.db")
        blocker.execute("BEGIN IMMEDIATE")
        blocked = milliseconds("build", op, runs=300)
        blocker.close()
        for state, times in (("being written", free), ("locked by another process", blocked)):
            print(
                f"A hit with the history {state}: median {times[150]:.1f} ms, worst {times[-1]:.1f} ms"
            )
