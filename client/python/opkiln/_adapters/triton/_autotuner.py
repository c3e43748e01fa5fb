"""Lets the ranks that tune one kernel compile different configs at the same time.

Triton compiles and times the configs one by one, in the same order on each rank, so with leases
alone one rank would compile and all others wait. Here each rank first passes over all configs, and
compiles those that no other rank has begun. That pass launches nothing and never waits.
"""

from __future__ import annotations

import contextlib
import functools
import threading

from .._switch import expect
from ._cache import this_thread
from ._shared import switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType
    from typing import Any

# `pruned` is the tuner that has pruned its configs last on this thread, with those configs.
_latest = threading.local()


def _compile_unclaimed(configs: Sequence[Any], compile_one: Callable[[Any], object]) -> None:
    this_thread.failures.clear()
    waits, this_thread.waits = this_thread.waits, False
    try:
        for config in configs:
            # An error comes again in Triton's own pass, which knows what to do with it.
            with contextlib.suppress(Exception):
                compile_one(config)
    finally:
        this_thread.waits = waits


def patch(module: ModuleType, jit_function: type) -> None:
    tuner_class = expect(module, "Autotuner")
    prune_plainly = expect(tuner_class, "prune_configs", "self", "kwargs")
    bench_plainly = expect(tuner_class, "_bench", "self", "config")
    warm_up_plainly = expect(tuner_class, "warmup", "self")
    heuristics = expect(module, "Heuristics")
    run = expect(jit_function, "run", "self")

    def can_compile_alone(tuner: Any) -> bool:
        """Another library's wrapper or hook might launch, or expect a launch, despite `warmup`."""
        kernel = tuner.fn
        while type(kernel) is heuristics:
            kernel = kernel.fn
        return (
            switch.is_on
            and getattr(kernel.run, "__func__", None) is run
            and not getattr(kernel, "pre_run_hooks", True)
            and not getattr(tuner, "user_defined_pre_hook", True)
        )

    @functools.wraps(prune_plainly)
    def prune_configs(self: Any, kwargs: dict[str, Any]) -> Any:
        configs = prune_plainly(self, kwargs)
        _latest.pruned = (self, configs)
        return configs

    @functools.wraps(bench_plainly)
    def bench(self: Any, *args: Any, config: Any, **meta: Any) -> Any:
        def compile_one(other: Any) -> None:
            arguments = {**meta, **other.all_kwargs()}
            # A config's hook may set the block shape of a descriptor, which is in the key.
            if other.pre_hook:
                other.pre_hook({**self.nargs, **arguments})
            self.fn.run(*args, **{**arguments, "warmup": True})

        tuner, configs = vars(_latest).pop("pruned", (None, ()))
        if tuner is self and isinstance(configs, (list, tuple)) and can_compile_alone(self):
            _compile_unclaimed(configs, compile_one)
        return bench_plainly(self, *args, config=config, **meta)

    @functools.wraps(warm_up_plainly)
    def warmup(self: Any, *args: Any, **kwargs: Any) -> Any:
        if can_compile_alone(self):
            self.nargs = dict(zip(self.arg_names, args))
            _compile_unclaimed(
                self.prune_configs(kwargs),
                lambda config: self.fn.warmup(*args, **kwargs, **config.all_kwargs()),
            )
        return warm_up_plainly(self, *args, **kwargs)

    tuner_class.prune_configs = prune_configs
    tuner_class._bench = bench
    tuner_class.warmup = warmup
