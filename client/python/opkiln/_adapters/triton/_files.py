"""A kernel's files as one value: a line of JSON with their names and sizes, then their bytes."""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def read(paths: Mapping[str, str]) -> dict[str, bytes]:
    files = {}
    for name, path in paths.items():
        with open(path, "rb", buffering=0) as file:
            files[name] = file.read()
    return files


def write(folder: str, files: Mapping[str, bytes]) -> dict[str, str]:
    """Puts each file in place by a rename, in their order, and returns their paths."""
    staged = f"{folder}/tmp.pid_{os.getpid()}_{os.urandom(8).hex()}"
    paths = {}
    for name, data in files.items():
        if "/" in name:
            raise ValueError(f"{name!r} is no file name")
        with open(staged, "wb") as file:
            file.write(data)
        paths[name] = os.path.join(folder, name)
        os.replace(staged, paths[name])
    return paths


def pack(files: Mapping[str, bytes]) -> bytes:
    sizes = json.dumps({name: len(data) for name, data in files.items()})
    return b"".join([sizes.encode(), b"\n", *files.values()])


def unpack(value: bytes) -> dict[str, bytes]:
    start = value.index(b"\n") + 1
    files = {}
    for name, size in json.loads(value[:start]).items():
        files[name] = value[start : start + size]
        start += size
    return files
