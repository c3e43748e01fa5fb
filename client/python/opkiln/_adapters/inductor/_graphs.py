"""Stands in for the remote caches of FX graphs, AOTAutograd and tuning results.

A remote cache is served only where the user has left it unset, and has not turned off its local
counterpart. Torch's config keeps its values, since they are part of torch's keys.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading

from ... import _native
from ..._base import PACKAGE, BuildError
from .. import replace
from .._switch import UnknownVersionError, expect
from ._shared import entries, switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import ModuleType
    from typing import Any

    from ..._native import EntryKey

GRAPH, AUTOGRAD, TUNING = "inductor-graph", "inductor-autograd", "inductor-tuning"
_GROUP_OF_CLASS = {
    "RemoteFxGraphCache": GRAPH,
    "RemoteAOTAutogradCache": AUTOGRAD,
    "RemoteAutotuneCache": TUNING,
}
# The config module of each cache, and its settings for the remote and for the local cache.
_SETTINGS = {
    GRAPH: ("torch._inductor.config", "fx_graph_remote_cache", "fx_graph_cache"),
    AUTOGRAD: ("torch._functorch.config", "enable_remote_autograd_cache", "enable_autograd_cache"),
    TUNING: ("torch._inductor.config", "autotune_remote_cache", "autotune_local_cache"),
}

# How many blocks of fresh_cache() are open. Their user wants to compile anew.
_fresh_blocks = 0
# The keys that have gone to the daemon, so that their uses are not counted twice.
_asked: set[str] = set()
# Torch decides on a tuning cache by the kernel's settings, and then makes it without them.
_decided = threading.local()


def _serves(group: str, inductor_meta: dict[str, Any] | None = None) -> bool:
    """A kernel's `inductor_meta` has the settings under which it was generated."""
    name, remote, local = _SETTINGS[group]
    config = sys.modules.get(name)
    meta = inductor_meta or {}
    return bool(
        switch.is_on
        and not _fresh_blocks
        and meta.get(remote, getattr(config, remote, False)) is None
        and meta.get(local, getattr(config, local, False))
        and not getattr(sys.modules.get("torch._inductor.config"), "force_disable_caches", True)
    )


@functools.cache
def _gpu_models() -> str:
    """A compile worker must not start the GPU's runtime, so the daemon is asked."""
    try:
        answer = _native.ask(PACKAGE, "Describe", quiet=True)
    except BuildError:
        return ""
    return ", ".join(sorted(set(answer["gpu_models"]))) if answer else ""


def _scope(group: str) -> str:
    if group == TUNING:
        return _gpu_models()
    import torch

    # Generated C++ has the number of threads built in, also as the size of arrays.
    threads = f"threads={torch.get_num_threads()}/{os.cpu_count()}"
    capability = f"capability={os.environ.get('ATEN_CPU_CAPABILITY', '')}"
    return f"{sys.implementation.cache_tag} {threads} {capability}"


def _entry_key(group: str, key: str) -> EntryKey:
    from torch._guards import CompileContext

    frame = getattr(CompileContext.current_compile_id(), "frame_id", None)
    name = "kernel" if group == TUNING else "graph" if frame is None else f"frame-{frame}"
    return f"{group}/{name}", key, _scope(group), group != TUNING


def _vector_isa(*, may_probe: bool) -> str:
    """Returns the instruction set that Inductor generates C++ for."""
    from torch._inductor import cpu_vec_isa

    has_probed = cpu_vec_isa.valid_vec_isa_list.cache_info().currsize > 0
    return str(cpu_vec_isa.pick_vec_isa()) if may_probe or has_probed else ""


class _Backend:
    """A value is a line with the instruction set that its C++ assumes, and then torch's bytes.

    That set also depends on the compiler. It is not in the scope, because finding it takes
    compiles, which a graph without C++ does not need.
    """

    def __init__(self, group: str, cache_id: str) -> None:
        self._group = group
        self.cache_id = cache_id
        # A graph cache has a constant id. That of a tuning cache is a part of the key.
        self._prefix = f"{cache_id}:" if group == TUNING else ""

    def get(self, key: str) -> bytes | None:
        _asked.add(key)
        entry_key = _entry_key(self._group, self._prefix + key)
        value = entries.get_as_job(entry_key) if entry_key[2] else None
        if value is None:
            return None
        isa, _, data = value.partition(b"\n")
        return data if not isa or isa.decode() == _vector_isa(may_probe=True) else None

    def put(self, key: str, data: bytes) -> None:
        import torch

        entry_key = _entry_key(self._group, self._prefix + key)
        if not entry_key[2]:
            return
        isa = "" if self._group == TUNING else _vector_isa(may_probe=False)
        facts = [f"toolchain torch {torch.__version__}", f"source torch's key {key[:12]}"]
        if self._group == TUNING:
            facts.append(f"gpu {entry_key[2]}")
        else:
            facts += [f"environment {word}" for word in entry_key[2].split()]
        entries.put(entry_key, f"{isa}\n".encode() + data, facts, may_change=True)


def _new_cache(group: str, cache_id: str) -> Any:
    from torch._inductor import remote_cache

    return remote_cache.RemoteCache(_Backend(group, cache_id), remote_cache.RemoteCacheJsonSerde())


def patch_factory(module: ModuleType) -> None:
    create_plainly = expect(
        module, "create_cache", "key", "is_fbcode", "fb_cache_cls", "oss_cache_cls"
    )
    expect(expect(module, "RemoteCache"), "__init__", "self", "backend", "serde")
    expect(module, "RemoteCacheJsonSerde")

    def create_cache(key: str, *args: Any, **kwargs: Any) -> Any:
        name = args[2] if len(args) > 2 else kwargs.get("oss_cache_cls", "")
        group = _GROUP_OF_CLASS.get(name)
        if group is None or getattr(getattr(module, name), "backend_override_cls", None):
            return create_plainly(key, *args, **kwargs)
        config, remote, _ = _SETTINGS[group]
        is_ours = (
            vars(_decided).pop("serves_tuning", False)
            if group == TUNING
            else getattr(sys.modules.get(config), remote, None) is None
        )
        return _new_cache(group, key) if is_ours else create_plainly(key, *args, **kwargs)

    replace(module, "create_cache", create_cache)


def turn_on(module: ModuleType, function: str, group: str) -> None:
    """Makes the function that decides on a remote cache say yes where opkiln serves it."""
    decide_plainly = expect(module, function)

    def decide(*args: Any) -> bool:
        is_users = bool(decide_plainly(*args))
        is_ours = not is_users and _serves(group, *args)
        if group == TUNING:
            _decided.serves_tuning = is_ours
        return is_users or is_ours

    replace(module, function, decide)


def patch_pickling(cache_class: Any) -> None:
    """Hides opkiln's tuning cache in pickles, where plain torch would replace it by its Redis one.

    Such a pickle goes from a compile worker to its rank, and into cached graphs.
    """
    if "__setstate__" not in vars(cache_class):
        return
    get_plainly, set_plainly = cache_class.__getstate__, cache_class.__setstate__

    def get_state(self: Any) -> Any:
        state = get_plainly(self)
        cache, key = getattr(self, "remote_cache", None) or (None, None)
        if isinstance(backend := getattr(cache, "backend", None), _Backend):
            state.update(remote_cache=None, opkiln_cache=(backend.cache_id, key))
        return state

    def set_state(self: Any, state: dict[str, Any]) -> None:
        set_plainly(self, state)
        if ours := state.get("opkiln_cache"):
            self.remote_cache = (_new_cache(TUNING, ours[0]), ours[1])

    cache_class.__getstate__, cache_class.__setstate__ = get_state, set_state


def note_local_hits(cache_class: Any, method: str, group: str) -> None:
    """Reports what torch finds in its own folder, so that a job's bundle has that too."""
    look_up_plainly = expect(cache_class, method, "key")
    if not isinstance(vars(cache_class).get(method), staticmethod):
        raise UnknownVersionError(f"{cache_class.__name__}.{method}")

    @functools.wraps(look_up_plainly)
    def look_up(key: str, *args: Any, **kwargs: Any) -> Any:
        found = look_up_plainly(key, *args, **kwargs)
        if key not in _asked and _serves(group):
            entries.note_use(_entry_key(group, key))
        return found

    setattr(cache_class, method, staticmethod(look_up))


def _counted(fresh_cache: Callable[..., Any]) -> Callable[..., Any]:
    @contextlib.contextmanager
    def counted(*args: Any, **kwargs: Any) -> Iterator[Any]:
        global _fresh_blocks
        _fresh_blocks += 1
        try:
            with fresh_cache(*args, **kwargs) as entered:
                yield entered
        finally:
            _fresh_blocks -= 1

    return counted


def patch_fresh_cache(module: ModuleType) -> None:
    for name in filter(vars(module).__contains__, ("fresh_cache", "fresh_inductor_cache")):
        replace(module, name, _counted(getattr(module, name)))
