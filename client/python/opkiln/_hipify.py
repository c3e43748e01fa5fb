"""_hipify.py OUTPUT INPUT: translates an op's files with torch's hipify.

The daemon runs this in a scratch folder. INPUT and OUTPUT are each an Op of
opkiln.proto, as JSON. The op's own files are only read.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import sys
from typing import Any

_INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"\n]+)[>"]', re.MULTILINE)


def _read(path: str) -> str:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()


def _with_own_headers(op: dict[str, Any]) -> dict[str, str]:
    """The text of each source, and of each header that they reach in the op's folders."""
    files = {s["path"]: s["text"] if "text" in s else _read(s["path"]) for s in op["sources"]}
    pending = list(files)
    while pending:
        path = pending.pop()
        for opening, name in _INCLUDE.findall(files[path]):
            beside = [os.path.dirname(path)] if opening == '"' and os.path.isabs(path) else []
            places = [os.path.join(folder, name) for folder in beside + op.get("includeDirs", [])]
            header = next((os.path.normpath(p) for p in places if os.path.isfile(p)), None)
            if header is not None and header not in files:
                files[header] = _read(os.path.realpath(next(filter(os.path.isfile, places))))
                pending.append(header)
    return files


def main(output: str, op_file: str) -> None:
    op = json.loads(_read(op_file))
    # As a package of its own, which spares the import of torch.
    sys.path.append(os.path.join(op["torch"]["packageDir"], "utils"))
    hipify = importlib.import_module("hipify.hipify_python").hipify

    # Under names that nothing includes, so hipify leaves the #include lines alone and
    # each translation can take the place of its original.
    folder = os.path.abspath("files")
    os.mkdir(folder)
    copies = {}
    for number, (path, text) in enumerate(_with_own_headers(op).items()):
        copies[path] = os.path.join(folder, f"opkiln{number}{os.path.splitext(path)[1]}~.cu")
        with open(copies[path], "w", encoding="utf-8") as file:
            file.write(text)
    results = hipify(
        project_directory=folder,
        output_directory=folder,
        extra_files=list(copies.values()),
        is_pytorch_extension=True,
        hipify_extra_files_only=True,
        show_progress=False,
    )
    sources = [
        {"path": path, "text": _read(results[copy].hipified_path or copy)}
        for path, copy in copies.items()
    ]
    with open(output, "w", encoding="utf-8") as file:
        json.dump({"sources": sources}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
