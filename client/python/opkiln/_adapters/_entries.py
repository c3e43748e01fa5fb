"""Keyed entries, for the adapters of compilers that run inside the rank."""

from __future__ import annotations

import atexit
import os
import time

from .. import _native
from .._base import PACKAGE, BuildError
from . import _job
from ._switch import say_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._native import EntryKey
    from ._switch import Switch

# These are numbers from opkiln.proto.
_LOOK, _LEASE, _RECORD_USE = range(3)
MISSING, FOUND, LEASED, BUSY = range(4)
_UNCACHEABLE = 10

# Uses of the framework's own copies are reported in batches, so that a warm lookup makes no call.
_USES_PER_BATCH = 2048
_SECONDS_PER_BATCH = 2.0


class Found:
    """The outcome of a lookup. A lease lasts until `lease` is dropped."""

    def __init__(self, state: int = MISSING, value: bytes = b"", version: str = "") -> None:
        self.state = state
        self.value = value
        self.version = version
        self.lease: object = None
        self.triton_folder = ""


class Entries:
    """One adapter's calls. A fault turns the adapter off, and counts as a miss."""

    def __init__(self, switch: Switch) -> None:
        self._switch = switch
        # The version that this process last found or stored, by key and scope.
        self._versions: dict[tuple[str, str], str] = {}
        self._uses: list[EntryKey] = []
        self._first_use = 0.0
        self._has_asked = False
        atexit.register(self._report_uses)
        os.register_at_fork(after_in_child=self._uses.clear)

    def _get(
        self,
        keys: list[EntryKey],
        mode: int,
        *,
        waits: bool = False,
        made_before: float = 0.0,
        shared_only: bool = False,
        copied: bool = False,
    ) -> Found:
        if not self._switch.is_on:
            return Found()
        try:
            entries, lease, folder, notes = _native.get_entries(
                PACKAGE, keys, mode, waits, made_before, shared_only, copied
            )
        except BuildError as error:
            self._switch.step_aside(error)
            return Found()
        for note in notes:
            say_once(note)
        found = Found(*entries[0]) if entries else Found()
        found.lease = lease
        found.triton_folder = folder
        return found

    def triton_folder(self) -> str:
        return self._get([], _LOOK).triton_folder

    def reaches_daemon(self) -> bool:
        """Whether the adapter is on and a daemon of this release answers.

        The first call replaces an older daemon, which could not read the adapter's ops.
        """
        self._has_asked = self._has_asked or bool(self.triton_folder())
        return self._switch.is_on

    def get_or_lease(self, key: EntryKey, *, waits: bool, copied: bool) -> Found:
        return self._get([key], _LEASE, waits=waits, copied=copied)

    def get_as_job(self, key: EntryKey) -> bytes | None:
        """Looks up an entry on which the job's ranks must agree. It waits for no other rank."""
        if _job.hardware_may_differ(for_this_cpu=key[3]):
            return None
        began = _job.began()

        def look() -> Found:
            return self._get([key], _LOOK, made_before=began, shared_only=_job.spans_nodes())

        found = look()
        topic = f"{key[0].partition('/')[0]}/{key[1]}/{key[2]}"
        if _job.first_proposal(topic, "hit" if found.state == FOUND else "miss") == "miss":
            return None
        if found.state != FOUND and (found := look()).state != FOUND:
            return None
        self._versions[key[1:3]] = found.version
        return found.value

    def put(
        self,
        key: EntryKey,
        value: bytes,
        facts: Sequence[str],
        *,
        seconds: float = 0.0,
        copied: bool = False,
        may_change: bool = False,
    ) -> None:
        """Stores an entry, in place of the version that this process last found.

        With `may_change`, a later put of this process may replace this value in turn.
        """
        if not self._switch.is_on:
            return
        replaces = self._versions.get(key[1:3], "")
        try:
            _native.put_entry(PACKAGE, key, value, replaces, facts, seconds, copied)
        except BuildError as error:
            if error._code == _UNCACHEABLE:
                say_once(str(error))
            else:
                self._switch.step_aside(error)
        if may_change:
            import hashlib

            self._versions[key[1:3]] = hashlib.sha256(value).hexdigest()[:32]

    def note_use(self, key: EntryKey) -> None:
        """Notes a hit in the framework's own cache, for the history and for eviction."""
        now = time.monotonic()
        if not self._uses:
            self._first_use = now
        self._uses.append(key)
        if len(self._uses) >= _USES_PER_BATCH or now - self._first_use > _SECONDS_PER_BATCH:
            self._report_uses()

    def _report_uses(self) -> None:
        uses = self._uses[:_USES_PER_BATCH]
        del self._uses[: len(uses)]
        if uses:
            self._get(uses, _RECORD_USE)
