"""A fetch on an empty node beside a compile and ccache, and the load on the server."""

from tests.bench.cold import deepspeed
from tests.bench.loads import SOURCE
from tests.bench.timing import PEERS, medians, new_node, show
from tests.harness import Node, Op, answer_of, redis_server, run, write


def measure(folder):
    with redis_server(folder) as redis, new_node(folder) as node:
        node.env["OPKILN_PRECOMPILE"] = 0
        contest = deepspeed(folder, node, "CPUAdamBuilder", [])
        (folder / "peer").mkdir()
        (folder / "peer/ccache").symlink_to(PEERS / "ccache")

        def with_ccache():
            run("rm", "-rf", folder / "torchs", folder / "ccache")
            env = {
                "PATH": f"{folder}/peer:{node.env['PATH']}",
                "TORCH_EXTENSIONS_DIR": folder / "torchs",
                "CCACHE_DIR": folder / "ccache",
                "CCACHE_REMOTE_STORAGE": redis.url.replace("//:", "//default:"),
            }
            return contest.seconds(node, env=env)

        node.env["OPKILN_SHARED"] = redis.url
        sides = {"opkiln": contest.empty, "ccache": with_ccache}
        medians(sides, 1)
        assert b"ccache:" in redis.call("KEYS", "*")
        seconds = medians({**sides, "compiling": contest.torch}, 3)
        for peer, target in (("compiling", 50), ("ccache", 5)):
            show(
                "cpu_adam on an empty node",
                {name: seconds[name] for name in ("opkiln", peer)},
                target,
            )

        for count in (2, 8, 64):
            load_on_server(folder / f"fleet{count}", node, count)


def load_on_server(folder, first, count):
    """All nodes ask at once for an op that none has: a torch op, by op.toml."""
    write(folder / "op/twice.cpp", SOURCE)
    op = Op(folder / "op", sources=["twice.cpp"])
    flags = [
        word
        for word in first.commands(Op(folder / "flags", torch=True))[0].split()[1:-4]
        if "NAME=" not in word
    ]
    op.set(cxx_flags=[*flags, "-DTORCH_EXTENSION_NAME=op"])
    nodes = [Node(folder / f"node{number}") for number in range(count)]
    for node in nodes:
        node.env = {**first.env, "OPKILN_HOME": node.home, "OPKILN_SHARED_TIMEOUT": "30s"}
    try:
        outcomes = [answer_of(rank)["outcome"] for rank in [node.start_build(op) for node in nodes]]
        tiers = [
            node.status()["tiers"][0]
            for node, outcome in zip(nodes, outcomes)
            if outcome == "fetched"
        ]
        requests, received = (
            sum(tier[key] for tier in tiers) / len(tiers) for key in ("requests", "bytes_in")
        )
        print(
            f"{count} nodes at once: {outcomes.count('built')} built; each of the others made {requests:.0f} requests and got {received / 1e3:.0f} kB"
        )
        nodes[0].stop()
        run("rm", "-rf", nodes[0].home)
        nodes[0].build(op)
        (tier,) = nodes[0].status()["tiers"]
        print(f"  a later node: {tier['requests']} requests, {tier['bytes_in'] / 1e3:.0f} kB")
    finally:
        for node in nodes:
            node.stop()
