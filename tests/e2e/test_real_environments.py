"""DeepSpeed in further environments, and a package from PyPI through pip and uv."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests import environments
from tests.e2e.test_gpu_targets import give_gpus, gpu_code
from tests.e2e.test_headers import uses
from tests.harness import VENV, redis_server, run

pytestmark = [pytest.mark.python, pytest.mark.full]

LOADS = """
import sys, torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.op_builder.fused_adam import FusedAdamBuilder
weight = torch.nn.Parameter(torch.ones(4))
weight.grad = torch.ones(4)
optimizer = DeepSpeedCPUAdam([weight], lr=0.5)
optimizer.step()
assert torch.allclose(weight, torch.full((4,), 0.5), atol=0.01), weight
print(optimizer.ds_opt_adam.__file__, FusedAdamBuilder().load().__file__)
libraries = [line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line or "libtorch" in line]
assert libraries and all(path.startswith(sys.prefix) for path in libraries), libraries
"""


@pytest.fixture(scope="module")
def places():
    """Two venvs of one conda Python, and another conda environment."""
    with tempfile.TemporaryDirectory(prefix="opkiln-", dir="/var/tmp") as name:
        folder = Path(name)
        python = environments.conda_python(folder / "base")
        venvs = [environments.venv(folder / venv, python) for venv in ("first", "deeper/second")]
        yield [*venvs, environments.conda(folder / "conda")]


def test_deepspeeds_ops_serve_other_environments_by_each_route(make_node, tmp, places):
    first, *others = places

    def new_node(name, **variables):
        node = make_node(tmp / name)
        give_gpus(node, tmp, "13020 9.0")
        node.env.update(TORCH_CUDA_ARCH_LIST="9.0", OPKILN_PRECOMPILE=0, **variables)
        return node

    def libraries(node, place):
        paths = place.run(node, "-c", LOADS).stdout.splitlines()[-1].split()
        return [Path(path).read_bytes() for path in paths]

    with redis_server(tmp) as redis:
        builder = new_node("builder", OPKILN_SHARED=redis.url, SLURM_JOB_ID=7)
        libraries(builder, first)
        builder.opkiln("export", "-o", tmp / "bundle", "--job", "7")
        builder.stop()
        del builder.env["OPKILN_SHARED"]
        for number, place in enumerate(others):
            fetcher = new_node(f"fetcher{number}", OPKILN_SHARED=redis.url)
            importer = new_node(f"importer{number}")
            importer.opkiln("import", tmp / "bundle")
            served = [libraries(node, place) for node in (builder, fetcher, importer)]
            for node in (builder, fetcher, importer):
                assert node.compiles() == 0, node.opkiln("why", "fused_adam").stdout
            assert served[0] == served[1] == served[2]
            assert not any(bytes(first.prefix) in library for library in served[0])
    assert served[0] == libraries(new_node("fresh"), place)


def test_the_environments_share_one_precompiled_header(node, places):
    first, *others = places
    node.opkiln("warm", "deepspeed:cpu_adam", env=first.variables)
    headers = node.status()["headers"]
    for place in others:
        before = uses(node)
        node.opkiln("build", "deepspeed:cpu_adam", env=place.variables)
        assert uses(node) > before
        node.opkiln("gc", "cpu_adam")
    assert node.status()["headers"] == headers


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_second_install_of_an_sdist_compiles_nothing(node, tmp, installer, isolated):
    place = environments.venv(tmp / "venv")
    # Torch links with -lcudart, and pip's toolkit has only the versioned name.
    runtime = next(place.site.glob("nvidia/cu13/lib/libcudart.so.*"))
    runtime.with_name("libcudart.so").symlink_to(runtime.name)
    constraints = tmp / "constraints.txt"
    constraints.write_text(f"torch=={next(place.site.glob('torch-*')).name.split('-')[1][:-5]}\n")
    env = {
        **{name: value for name, value in os.environ.items() if name.startswith(("PIP_", "SSL_"))},
        **place.variables,
        "PATH": f"{place.variables['CUDA_HOME']}/bin:{place.variables['PATH']}",
        "PIP_CONSTRAINT": constraints,
        "UV_BUILD_CONSTRAINT": constraints,
        "UV_CACHE_DIR": tmp / "uv",
        "PIP_CACHE_DIR": tmp / "pip",
        "TMPDIR": tmp,
        "OPKILN_PRECOMPILE": 0,
    }
    tool = [place.python, "-m", "pip"] if installer == "pip" else [VENV / "bin/uv", "pip"]
    command = [*tool, "install", "--no-deps", "--no-binary", "torchsort", "torchsort==0.1.10"]
    command += [] if isolated else ["--no-build-isolation"]
    check = "import torch, torchsort.isotonic_cuda; print(torchsort.soft_rank(torch.tensor([[3., 1.]]), regularization_strength=0.01).tolist())"
    for _ in range(2):
        node.opkiln("run", "--gpu", "sm_80", "--", *command, env=env, timeout=1800)
        assert node.compiles() == 2
        assert place.run(node, "-c", check).stdout.strip() == "[[2.0, 1.0]]"
        assert gpu_code(next(place.site.glob("torchsort/isotonic_cuda*.so"))) == ["sm_80.cubin"]
        # Both tools would otherwise reuse the wheel that they built.
        run("rm", "-rf", *place.site.glob("torchsort*"), *tmp.glob("uv/sdists-*"))
        shutil.rmtree(tmp / "pip/wheels", ignore_errors=True)
