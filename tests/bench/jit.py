"""Triton and torch.compile, beside their own local caches and their own Redis caches."""

import asyncio
import contextlib
import shutil
import threading
from pathlib import Path

from tests.bench.timing import medians, new_node, show
from tests.harness import free_port, redis_server
from tests.jit import JOBS, NEWEST, value_of

# The time is taken inside the job, after its imports. It includes the start of a daemon, and the
# report of the uses that a job sends when it exits.
KERNELS = """
import atexit, os, time
if os.environ.get("TRITON_REMOTE_CACHE_BACKEND"):
    triton.knobs.cache.redis = triton.knobs.redis
began = time.perf_counter()
for number in range({count}):
    {compile}
atexit._run_exitfuncs()
print(time.perf_counter() - began)
"""
MATMUL = "compile_kernel(matmul, SIDE=32, STEP=32, BIAS=number)"
SCALE = "compile_kernel(scale, factor=100 + number, BLOCK=64)"
TUNING = """
StandInDriver()
compile_scale()
replace_compile_by_wait(1.0)
meet({meeting!r}, 8)
began = time.perf_counter()
tune(list(range(100, 132)))
print(time.perf_counter() - began)
"""


@contextlib.contextmanager
def delayed(port, round_trip):
    """Yields the port of a proxy that delays each answer of the server at `port`."""

    async def forward(reader, writer, delay):
        loop = asyncio.get_running_loop()
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                loop.call_later(delay, writer.write, data) if delay else writer.write(data)
        loop.call_later(delay, writer.close)

    tasks = set()  # The loop itself keeps only weak references.

    async def serve(reader, writer):
        tasks.add(asyncio.current_task())
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(forward(reader, requests, 0), forward(answers, writer, round_trip))

    loop = asyncio.new_event_loop()
    own_port = free_port()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", own_port))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield own_port
    finally:
        loop.call_soon_threadsafe(server.close)


@contextlib.contextmanager
def open_redis(folder):
    """Triton's Redis backend takes no password."""
    with redis_server(folder) as redis:
        redis.call("CONFIG", "SET", "requirepass", "")
        yield int(redis.port)


def empty(node):
    node.stop()
    for suffix in ("", "-job"):
        shutil.rmtree(f"{node.home}{suffix}", ignore_errors=True)


def new_folder(path):
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    return path


def triton_kernels(folder):
    with open_redis(folder) as port, new_node(folder) as node:

        def seconds(count, kernel, **options):
            code = KERNELS.format(count=count, compile=kernel)
            return value_of(NEWEST.start_triton(node, code, **options))

        def sides(count, kernel, port):
            def on_new_node():
                empty(node)
                return seconds(count, kernel, env={"OPKILN_SHARED": f"redis://127.0.0.1:{port}"})

            def with_redis():
                variables = {
                    "TRITON_CACHE_DIR": new_folder(folder / "peer"),
                    "TRITON_CACHE_MANAGER": "triton.runtime.cache:RemoteCacheManager",
                    "TRITON_REMOTE_CACHE_BACKEND": "triton.runtime.cache:RedisRemoteCacheBackend",
                    "TRITON_REDIS_HOST": "127.0.0.1",
                    "TRITON_REDIS_PORT": port,
                }
                return seconds(count, kernel, plain=True, env=variables)

            return {
                "opkiln": on_new_node,
                "Triton, warm": lambda: seconds(count, kernel, plain=True),
                "Triton's Redis": with_redis,
            }

        medians(sides(200, MATMUL, port), 1)
        for count in (6, 200):
            times = medians(sides(count, MATMUL, port), 5)
            for peer, target in (("Triton, warm", 0.67), ("Triton's Redis", 1)):
                chosen = {name: times[name] for name in ("opkiln", peer)}
                show(f"{count} kernels on a new node", chosen, target)
        with delayed(port, 0.005) as slow_port:
            contenders = sides(200, MATMUL, slow_port)
            del contenders["Triton, warm"]
            show("200 kernels on a new node, 5 ms a round trip", medians(contenders, 3), 2)

        for count, target in ((1000, 1), (1, 3)):
            warm = {
                "opkiln": lambda count=count: seconds(count, SCALE),
                "Triton": lambda count=count: seconds(count, SCALE, plain=True),
            }
            medians(warm, 1)
            show(f"{count} kernels, warm", medians(warm, 7), target)


def triton_tuning(folder):
    with new_node(folder) as node:

        def seconds(plain):
            empty(node)
            new_folder(Path(f"{node.home}-plain"))
            code = TUNING.format(meeting=str(new_folder(folder / "meeting") / "ranks"))
            ranks = [NEWEST.start_triton(node, code, plain=plain) for _ in range(8)]
            return max(map(value_of, ranks))

        sides = {"opkiln": lambda: seconds(False), "Triton": lambda: seconds(True)}
        show("32 configs of 1 s each on 8 ranks", medians(sides, 1), 6)


def torch_compile(folder):
    with open_redis(folder) as port, new_node(folder) as node:
        for model in ("mlp", "gpt2"):
            torch_compile_model(model, folder, node, port)


def torch_compile_model(model, folder, node, port):
    def seconds(**options):
        return value_of(NEWEST.start(node, JOBS / "train.py", model, **options))["first_step"]

    def with_opkiln():
        return seconds(env={"OPKILN_SHARED": f"redis://127.0.0.1:{port}"})

    def on_new_node():
        empty(node)
        return with_opkiln()

    def with_redis():
        variables = {
            "TMPDIR": new_folder(folder / "peer"),
            "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": 1,
            "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": 1,
            "TORCHINDUCTOR_REDIS_HOST": "127.0.0.1",
            "TORCHINDUCTOR_REDIS_PORT": port,
        }
        return seconds(plain=True, env=variables)

    def plainly():
        return seconds(plain=True)

    new_folder(Path(f"{node.home}-plain"))
    # Each side fills the server here. Only the first model's ops are all new to it.
    cold = medians({"opkiln": on_new_node, "torch": with_redis}, 1)
    if model == "mlp":
        show(f"{model}, cold", cold, 1)
    plainly()
    times = medians({"opkiln": on_new_node, "warm opkiln": with_opkiln, "torch": plainly}, 5)
    show(f"{model} on a new node", {"opkiln": times["opkiln"], "torch's Redis": with_redis()}, 3)
    show(f"{model} on a new node", {"opkiln": times["opkiln"], "torch, warm": times["torch"]}, 0.83)
    show(f"{model}, warm", {"opkiln": times["warm opkiln"], "torch": times["torch"]}, 1)
