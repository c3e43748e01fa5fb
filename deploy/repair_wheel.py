"""repair_wheel.py LIBRARY_FOLDER WHEEL OUTPUT_FOLDER: makes the wheel self-contained.

auditwheel copies libraries in, but expects the system to have libstdc++, and a cluster's is
older than conda-forge's gRPC needs. So those few get other names first, and so do the symbol
versions of libstdc++, which auditwheel would take for demands on the system.
"""

import os
import platform
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable

RENAMED = {
    name: name.replace(".so", "_own.so")
    for name in ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1", "libatomic.so.1")
}


def output_of(*command: object, **variables: str) -> str:
    return subprocess.check_output(
        list(map(str, command)), text=True, env={**os.environ, **variables}
    )


def rename_versions(file: Path) -> None:
    """Each name is in the string table, and its hash is in the entry that offers or needs it."""
    data = bytearray(file.read_bytes())
    with file.open("rb") as stream:
        elf = ELFFile(stream)
        for section in [
            *elf.iter_sections("SHT_GNU_verneed"),
            *elf.iter_sections("SHT_GNU_verdef"),
        ]:
            needs = section["sh_type"] == "SHT_GNU_verneed"
            kind = "vn" if needs else "vd"
            strings, entry = elf.get_section(section["sh_link"])["sh_offset"], section["sh_offset"]
            for version, names in section.iter_versions():
                place = entry + version[f"{kind}_aux"]
                for name in names if needs else [next(names)]:
                    if name.name.startswith(("GLIBCXX_", "CXXABI_")):
                        data[strings + name[f"{kind}a_name"]] = ord("O")
                        struct.pack_into(
                            "=I",
                            data,
                            place if needs else entry + 8,
                            ELFHashTable.elf_hash("O" + name.name[1:]),
                        )
                    place += name[f"{kind}a_next"]
                entry += version[f"{kind}_next"]
    file.write_bytes(data)


def adopt(file: Path, libraries: Path, copies: Path) -> None:
    """Copies what the file needs, and makes all of it use the new names."""
    for name in output_of("patchelf", "--print-needed", file).split():
        # conda's SQLiteCpp names its SQLite by a path.
        soname = output_of("patchelf", "--print-soname", name).strip() if "/" in name else name
        copy = copies / RENAMED.get(soname, soname)
        if name != copy.name:
            output_of("patchelf", "--replace-needed", name, copy.name, file)
        if (libraries / name).exists() and not copy.exists():
            shutil.copy(libraries / name, copy)
            output_of("strip", "--strip-unneeded", copy)
            output_of("patchelf", "--set-soname", copy.name, copy)
            adopt(copy, libraries, copies)
    output_of("patchelf", "--remove-rpath", file)
    rename_versions(file)


def main(libraries: str, wheel: str, output: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work, copies = Path(folder), Path(folder) / "libraries"
        copies.mkdir()
        output_of("wheel", "unpack", wheel, "-d", work)
        (tree,) = work.glob("opkiln-*")
        for program in tree.glob("opkiln/libexec/*"):
            adopt(program, Path(libraries), copies)
        # It lives in the job's process, and shares that process's libgcc.
        output_of("patchelf", "--remove-rpath", tree / "opkiln/_native.abi3.so")
        output_of("wheel", "pack", tree, "-d", work)
        policy = f"manylinux_2_28_{platform.machine()}"
        output_of(
            "auditwheel",
            "repair",
            "--only-plat",
            "--plat",
            policy,
            "-w",
            output,
            *work.glob("*.whl"),
            AUDITWHEEL_LD_LIBRARY_PATH=str(copies),
            LD_LIBRARY_PATH=str(copies),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
