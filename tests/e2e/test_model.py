"""Random edits, renames, links, checkouts and restarts, with a fresh build as the model."""

import contextlib
import json
import os
import random
import shutil
import signal
from pathlib import Path

import pytest

from tests.harness import Op, answer_of, is_alive, run, value_of, wait_for, write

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
CHECKS = 'extern "C" int place() { return PLACE; }\nvoid check(int x) { assert(x); }\n'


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


class Checkouts(World):
    """Each move of a World happens in one of several checkouts, which come and go."""

    def __init__(self, node, folder, seed):
        super().__init__(node, folder / "first", seed)
        self.top, self.all, self.names = folder, [self.folder], iter(range(10**6))
        self.op.set_body('#include <cassert>\n#include "place.h"\n' + BODY + CHECKS)
        self.change_place()

    def free_name(self):
        parent = self.top / self.random.choice([".", "deep/er"])
        parent.mkdir(parents=True, exist_ok=True)
        return parent / f"checkout{next(self.names)}"

    def copy(self):
        self.all.append(shutil.copytree(self.folder, self.free_name(), symlinks=True))

    def move(self):
        self.all[self.all.index(self.folder)] = self.folder.rename(self.free_name())

    def delete(self):
        if len(self.all) > 1:
            self.all.remove(self.folder)
            shutil.rmtree(self.folder)

    def change_place(self):
        """Makes the op depend on its own path or on one checkout's files, or on neither."""
        header = self.random.choice(self.all) / "one/flag.h"
        texts = {
            "#define PLACE 0\n": 3,
            "#define PLACE sizeof(__FILE__)\n": 1,
            f'#if __has_include("{header}")\n#define PLACE 1\n#else\n#define PLACE 2\n#endif\n': 1,
        }
        write(self.folder / "place.h", self.random.choices(list(texts), list(texts.values()))[0])

    def step(self):
        self.folder = self.random.choice(self.all)
        moves = {super().step: 8, self.copy: 3, self.move: 2, self.delete: 2, self.change_place: 2}
        self.random.choices(list(moves), list(moves.values()))[0]()


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_each_checkout_gets_the_bytes_of_a_fresh_build_there(make_node, tmp, seed):
    node, fresh = make_node(tmp / "home"), make_node(tmp / "fresh")
    world = Checkouts(node, tmp / "world", seed)
    asked, served_from_elsewhere = set(), 0
    for round_number in range(30):
        for _ in range(world.random.randrange(1, 4)):
            world.step()
        folders = world.random.sample(world.all, min(3, len(world.all)))
        ranks = [node.start_build(folder / "op.toml") for folder in folders]
        for folder, rank in zip(folders, ranks):
            fresh.opkiln("gc", "op", check=False)
            model = fresh.opkiln("build", "--json", folder / "op.toml", check=False)
            if model.returncode != 0:
                assert (rank.communicate()[0], rank.returncode) == ("", 1)
                continue
            answer, expected = answer_of(rank), json.loads(model.stdout)
            assert expected["outcome"] == "built"
            assert Path(answer["path"]).read_bytes() == Path(expected["path"]).read_bytes(), (
                f"round {round_number}: {folder}"
            )
            served_from_elsewhere += folder not in asked and answer["outcome"] != "built"
            asked.add(folder)
    assert served_from_elsewhere >= 2
