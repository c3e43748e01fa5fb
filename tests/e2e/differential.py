"""Runs one compiler call plainly, as a miss and as a hit, and compares all that each leaves."""

import os
import re
import shutil

from tests.harness import run, write

# Two plain runs differ in these too: the names of nvcc's and gcc's temporary files.
TEMPORARY_NAME = re.compile(rb"tmpxft_[0-9a-f]{8}|/[\w./-]*/cc\w{6}\.")


def files_in(folder):
    return {
        str(path.relative_to(folder)): (
            TEMPORARY_NAME.sub(b"", path.read_bytes()),
            oct(path.stat().st_mode),
            path.stat().st_nlink,
        )
        for path in folder.rglob("*")
        if path.is_file()
    }


def observe(folder, files, command, env, earlier=(), umask=0o022):
    """Runs the command in a new folder that holds `files`, and an earlier output at each `earlier`.

    An earlier output has a second name, which shows whether it was replaced or overwritten.
    """
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "out").mkdir(parents=True)
    for name, contents in files.items():
        write(folder / name, "").write_bytes(os.fsencode(contents))
    for name in earlier:
        os.link(write(folder / name, "from an earlier call\n", 0o640), folder / f"{name}.second")
    done = run(*command, cwd=folder, env=env, check=False, umask=umask, errors="replace")
    errors = re.sub(r"Compile time = .*", "", done.stderr)  # ptxas prints that.
    return {
        "status": done.returncode,
        "out": TEMPORARY_NAME.sub(b"", done.stdout.encode()),
        "errors": errors,
        **files_in(folder),
    }


def differences(served, plain):
    return {
        name: [repr(side.get(name))[-300:] for side in (served, plain)]
        for name in served.keys() | plain.keys()
        if served.get(name) != plain.get(name)
    }
