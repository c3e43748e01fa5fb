"""Random edits, renames, links and restarts, with a plain compile as the model."""

import contextlib
import os
import random
import shutil
import signal

import pytest

from tests.harness import Op, is_alive, run, value_of, wait_for

FOLDERS = ["one", "two", "three", "spare"]
HEADERS = ["a.h", "b.h", "flag.h"]
BODY = """
#include <a.h>
#include <b.h>
#if __has_include(<flag.h>)
#define VALUE (A + 1000 * B + 1000000)
#else
#define VALUE (A + 1000 * B)
#endif
"""


class World:
    def __init__(self, node, folder, seed):
        self.node, self.folder, self.random = node, folder, random.Random(seed)
        self.flags = ["-Ione", "-Itwo", "-isystem", "three", "-idirafter", "base"]
        self.op = Op(folder, BODY, cxx_flags=self.flags)
        for name in [*FOLDERS, "base"]:
            (folder / name).mkdir()
        for name in HEADERS[:2]:
            (folder / "base" / name).write_text(self.text())

    def text(self):
        # Valid under any of the names. Few values, so that old states come back.
        value = self.random.randrange(1, 4)
        return f"#ifndef A\n#define A {value}\n#else\n#define B {value}\n#endif\n"

    def any_folder(self):
        return self.folder / self.random.choice(FOLDERS)

    def any_file(self):
        return self.any_folder() / self.random.choice(HEADERS)

    def edit(self):
        path = self.any_file()
        times = path.stat() if path.exists() else None
        path.write_text(self.text())
        if times and self.random.random() < 0.5:
            os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

    def replace_folder(self):
        folder, target = self.any_folder(), self.any_folder()
        folder.unlink() if folder.is_symlink() else shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir() if self.random.random() < 0.6 else folder.symlink_to(target.name)

    def swap_folders(self):
        first, second = (self.folder / name for name in self.random.sample(FOLDERS, 2))
        first.rename(self.folder / "moving")
        second.rename(first)
        (self.folder / "moving").rename(second)

    def kill(self):
        for status in self.node.statuses():
            os.kill(status["pid"], signal.SIGKILL)
            wait_for(lambda pid=status["pid"]: not is_alive(pid), "the kill")

    def step(self):
        moves = {
            self.edit: 8,
            lambda: self.any_file().unlink(): 2,
            lambda: self.any_file().rename(self.any_file()): 3,
            lambda: os.link(self.any_file(), self.any_file()): 3,
            lambda: self.any_file().symlink_to(self.any_file()): 3,
            lambda: os.utime(self.any_file()): 1,
            self.replace_folder: 2,
            self.swap_folders: 2,
            self.node.stop: 0.5,
            self.kill: 0.5,
        }
        # A move that the files do not allow is no move.
        with contextlib.suppress(OSError):
            self.random.choices(list(moves), list(moves.values()))[0]()

    def plain_value(self):
        command = ["g++", "-shared", "-fPIC", *self.flags, "op.cc", "-o", "../plain.so"]
        if run(*command, cwd=self.folder, check=False).returncode != 0:
            return None
        return value_of(self.folder / "../plain.so")


@pytest.mark.parametrize(("seed", "watches"), [(1, None), (2, None), (3, None), (4, 0), (5, 60)])
def test_each_answer_is_what_a_plain_compile_gives(node, tmp, seed, watches):
    node.env["OPKILN_MAX_WATCHES"] = watches
    world = World(node, tmp / "op", seed)
    seen = set()
    for round_number in range(80):
        for _ in range(world.random.randrange(4)):
            world.step()
        done = node.opkiln("build", world.op, check=False)
        value = value_of(done.stdout.strip()) if done.returncode == 0 else None
        assert value == world.plain_value(), f"round {round_number}: {done.stderr}"
        seen.add(value)
    assert len(seen - {None}) >= 4
