"""64 clients, a header that keeps changing, and 200 kills."""

import collections
import contextlib
import os
import random
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

from tests.bench.timing import new_node
from tests.harness import Op, processes, wait_for, write

CLIENTS = 64
KILLS = 200
OPS = 4
HANG_SECONDS = 120


class Soak:
    def __init__(self, node, folder):
        self.node, self.header = node, folder / "version.h"
        self.version = 0
        self.edit()
        body = f'#include "{self.header}"\nconst char* text = "marker=" VERSION;\n#define VALUE '
        self.ops = [Op(folder / f"op{n}", f"{body}{n}", name=f"op{n}") for n in range(OPS)]
        self.clients = {}
        self.counts = collections.Counter()
        self.faults = []
        self.done = False

    def edit(self):
        write(self.header.with_suffix(".new"), f'#define VERSION "{self.version + 1}"\n').rename(
            self.header
        )
        self.version += 1

    def ask(self, number):
        asked_at = self.version
        client = self.node.popen(self.node.program, "build", self.ops[number % OPS])
        self.clients[number] = client
        try:
            out, err = client.communicate(timeout=HANG_SECONDS)
        except subprocess.TimeoutExpired:
            client.kill()
            return self.faults.append("a client hung")
        if client.returncode == -signal.SIGKILL:
            return None
        if client.returncode != 0:
            # The stated answer to three kills of one compile.
            gave_up = "was killed three times" in err
            return self.counts.update(["gave up"]) if gave_up else self.faults.append(err)
        library = Path(out.strip())
        built = int(re.search(rb"marker=(\d+)", library.read_bytes())[1])
        if built < asked_at or library.stem != f"op{number % OPS}":
            self.faults.append(f"{library} is version {built}, asked for at {asked_at}")
        return self.counts.update(["served"])

    def client(self, number):
        while not self.done:
            try:
                self.ask(number)
            except Exception as error:
                self.faults.append(repr(error))
            time.sleep(0.1)

    def victims(self, kind):
        if kind == "compiler":
            return self.node.compilers()
        if kind == "client":
            return [
                client.pid for client in list(self.clients.values()) if client.returncode is None
            ]
        return [pid for pid, command, _ in processes() if str(self.node.instance) in command]

    def kill_at_random(self):
        chance = random.Random(1)
        for count in range(KILLS):
            kind = ("daemon", "client", "compiler", "client", "compiler")[count % 5]
            while True:
                self.edit()
                time.sleep(chance.uniform(0.02, 0.4))
                with contextlib.suppress(IndexError, ProcessLookupError):
                    os.kill(chance.choice(self.victims(kind)), signal.SIGKILL)
                    self.counts[f"{kind} kills"] += 1
                    break


def descriptors(node):
    """The daemon's own. RocksDB's number of table files varies."""
    targets = []
    for link in Path(f"/proc/{node.status()['pid']}/fd").iterdir():
        with contextlib.suppress(OSError):
            targets.append(os.readlink(link))
    return sum("/index/" not in target and "history" not in target for target in targets)


def run_soak(folder):
    with new_node(folder) as node:
        soak = Soak(node, folder)
        node.opkiln("build", *soak.ops)
        baseline = descriptors(node)
        threads = [threading.Thread(target=soak.client, args=[n]) for n in range(CLIENTS)]
        began = time.monotonic()
        for thread in threads:
            thread.start()
        try:
            soak.kill_at_random()
        finally:
            soak.done = True
            for thread in threads:
                thread.join()
        print(f"{time.monotonic() - began:.0f} s, {soak.version} edits, {dict(soak.counts)}")
        assert not soak.faults, soak.faults[:5]
        wait_for(lambda: not node.compilers(), "the last compilers to end")
        wait_for(lambda: not list(node.instance.glob("tmp/*")), "scratch files to go")
        wait_for(lambda: descriptors(node) <= baseline + 1, "descriptors to be closed")
        assert len(soak.victims("daemon")) == 1
        print("No wrong library, hang, or leak of descriptors, processes or scratch files")
