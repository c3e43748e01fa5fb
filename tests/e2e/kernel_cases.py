"""The bundled ops beside torch. test_kernels.py runs these in a process that has a home."""

import copy
import ctypes
import errno
import os
import random
import resource
import signal
import threading

import opkiln
import pytest
import torch
from opkiln.ops import AsyncIO, CPUAdam, _adam, _softmax, scaled_masked_softmax

TYPES = [torch.float32, torch.bfloat16, torch.float16]
SIZES = [0, 1, 3, 15, 17, 1023, 1025, 70_001]


def train(optimizer, steps, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for step in range(steps):
        for number, parameter in enumerate(
            p for group in optimizer.param_groups for p in group["params"]
        ):
            gradient = (
                torch.randn(parameter.shape, generator=generator)
                .bfloat16()
                .half()
                .to(parameter.dtype)
            )
            parameter.grad = None if (number, step % 7) == (2, 0) else gradient
        optimizer.step()


def groups(dtype=torch.float32):
    torch.manual_seed(1)
    parameters = [torch.nn.Parameter(torch.randn(size).to(dtype)) for size in SIZES]
    return [
        {"params": parameters[:5]},
        {"params": parameters[5:], "lr": 0.03, "betas": (0.8, 0.95), "weight_decay": 0},
    ]


def values(optimizer):
    return torch.cat([p.detach() for group in optimizer.param_groups for p in group["params"]])


@pytest.fixture(
    params=[("x86-64", 1), ("x86-64-v3", 8), ("x86-64-v4", 16)], ids=lambda level: level[0]
)
def level(request, monkeypatch):
    name, lanes = request.param
    library = ctypes.CDLL(opkiln.build("cpu_adam", cpu=name))
    assert library.AdamLanes() == lanes
    runs_here = lanes <= ctypes.CDLL(opkiln.build("cpu_adam")).AdamLanes()
    # A CPU without that level has built it, and tests its own.
    if runs_here:
        monkeypatch.setattr(_adam, "library", lambda _: library)


@pytest.mark.parametrize(
    "options", [{}, {"decoupled_weight_decay": False}, {"amsgrad": True, "maximize": True}]
)
def test_adam_matches_torch_over_100_steps(level, options):
    kind = torch.optim.AdamW if options.get("decoupled_weight_decay", True) else torch.optim.Adam
    ours = CPUAdam(groups(), lr=0.01, weight_decay=0.1, **options)
    theirs = kind(
        groups(),
        lr=0.01,
        weight_decay=0.1,
        **{k: v for k, v in options.items() if k != "decoupled_weight_decay"},
    )
    for optimizer in (ours, theirs):
        train(optimizer, 100)
    torch.testing.assert_close(values(ours), values(theirs), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("dtype", TYPES[1:])
def test_adam_rounds_a_float32_step_to_the_parameters_type(level, dtype):
    ours, theirs = CPUAdam(groups(dtype), lr=0.01), torch.optim.AdamW(groups(), lr=0.01)
    for step in range(100):
        for narrow, wide in zip(
            *([p for group in o.param_groups for p in group["params"]] for o in (ours, theirs))
        ):
            wide.data.copy_(narrow)
        for optimizer in (ours, theirs):
            train(optimizer, 1, seed=step)
        torch.testing.assert_close(values(ours), values(theirs).to(dtype))
        assert (values(ours) != values(theirs).to(dtype)).float().mean() < 0.001


@pytest.mark.parametrize("dtype", TYPES[1:])
def test_adam_reads_and_rounds_every_bit_pattern_as_torch_does(level, dtype):
    parameter = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16).view(dtype).requires_grad_()
    for rate in (0, 0.25, 0.999):
        expected = (parameter.detach().float() * torch.tensor(1 - rate)).to(dtype)
        parameter.grad = torch.zeros_like(parameter)
        CPUAdam([parameter], lr=rate, weight_decay=1).step()
        torch.testing.assert_close(parameter.detach(), expected, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", TYPES[:2])
def test_adams_state_dict_resumes_exactly_and_is_torchs(dtype):
    first = CPUAdam(groups(dtype))
    train(first, 3)
    resumed = CPUAdam(copy.deepcopy([{"params": group["params"]} for group in first.param_groups]))
    resumed.load_state_dict(first.state_dict())
    for optimizer in (first, resumed):
        train(optimizer, 3)
    assert torch.equal(values(first), values(resumed))
    theirs = torch.optim.AdamW(groups(dtype))
    theirs.load_state_dict(copy.deepcopy(first.state_dict()))
    train(theirs, 1)
    resumed.load_state_dict(theirs.state_dict())
    train(resumed, 1)
    assert resumed.state_dict()["state"][1]["step"] == 8


def test_adam_follows_replaced_memory_and_refuses_what_it_cannot_step():
    parameter = torch.nn.Parameter(torch.ones(4, 4))
    optimizer = CPUAdam([parameter], lr=0.5, weight_decay=0)
    for _ in range(2):
        parameter.data, parameter.grad = torch.ones(4, 4), torch.ones(4, 4)
        assert optimizer.step(lambda: 3) == 3
        torch.testing.assert_close(parameter.detach(), torch.full((4, 4), 0.5))
    freed = torch.ones(99)[50:66].view(4, 4)
    parameter.grad = freed
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has been freed"):
        optimizer.step()
    for gradient, message in (
        (torch.ones(4, 4).t(), "not contiguous"),
        (torch.ones(4, 4).to_sparse(), "sparse"),
    ):
        parameter.grad = gradient
        with pytest.raises(ValueError, match=message):
            optimizer.step()
    assert optimizer.state[parameter]["step"] == 2
    with pytest.raises(TypeError, match="use float32"):
        CPUAdam([torch.ones(1, dtype=torch.float64)])
    with pytest.raises(ValueError, match="move it to cpu"):
        CPUAdam([torch.ones(1, device="meta")])
    with pytest.raises(ValueError, match="betas"):
        CPUAdam([parameter], betas=(0.9, 1))


@pytest.mark.parametrize(
    ("depth", "block", "direct"), [(1, 4096, True), (8, 65536, True), (32, 8192, False)]
)
def test_async_io_round_trips_random_sizes_and_offsets_in_order(tmp_path, depth, block, direct):
    pick = random.Random(depth)
    model = torch.zeros(1 << 20, dtype=torch.uint8)
    reads = []
    with AsyncIO(depth, block, direct) as io:
        io.write(model.clone(), tmp_path / "file")
        for _ in range(400):
            unit = pick.choice([1, 1, 512, 4096])
            size, offset = (
                pick.randrange(pick.choice([9000, 400_000])) // unit * unit for _ in range(2)
            )
            tensor = pick.choice([AsyncIO.empty, torch.empty])(size, dtype=torch.uint8)
            if pick.random() < 0.5:
                model[offset : offset + size] = tensor.random_()
                io.write(tensor, tmp_path / "file", offset)
            else:
                io.read(tensor, tmp_path / "file", offset)
                reads.append((tensor, model[offset : offset + size].clone()))
    assert all(torch.equal(*pair) for pair in reads)
    assert (tmp_path / "file").read_bytes() == model.numpy().tobytes()


@pytest.mark.parametrize("direct", [True, False])
def test_async_io_reports_a_short_file_a_full_disk_and_bad_arguments(tmp_path, direct):
    io = AsyncIO(block_size=4096, direct=direct)
    (tmp_path / "short").write_bytes(bytes(10_000))
    for size in (10_001, 12_288, 1 << 20):
        with pytest.raises(EOFError, match="ends before the tensor is full"):
            io.read(torch.empty(size, dtype=torch.uint8), tmp_path / "short").wait()
    io.write(torch.ones(1 << 22), os.environ["SMALL_DISK"] + "/file")
    with pytest.raises(OSError, match="No space left") as error:
        io.wait()
    assert error.value.errno == errno.ENOSPC
    io.wait()
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limit[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            io.write(torch.ones(4096), tmp_path / "limited").wait()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    with pytest.raises(FileNotFoundError):
        io.read(torch.empty(1), tmp_path / "absent")
    with pytest.raises(ValueError, match="not contiguous"):
        io.write(torch.ones(4, 4).t(), tmp_path / "file")
    with pytest.raises(ValueError, match="multiple of"):
        AsyncIO(block_size=1000)
    io.close()
    with pytest.raises(ValueError, match="closed"):
        io.write(torch.ones(1), tmp_path / "file")


def test_async_io_serves_threads_and_finishes_when_dropped(tmp_path):
    io = AsyncIO()
    workers = [
        threading.Thread(
            target=lambda n=n, io=io: io.write(torch.full((99_999,), n), tmp_path / str(n)).wait()
        )
        for n in range(4)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, workers))
    AsyncIO().write(torch.full((99_999,), 4), tmp_path / "4")
    assert all(
        torch.from_file(str(tmp_path / str(n)), size=99_999, dtype=torch.int64).eq(n).all()
        for n in range(5)
    )


@pytest.fixture(params=["gpu", "threads"])
def device(request, monkeypatch):
    if request.param == "gpu":
        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")
        return "cuda"
    emulated = ctypes.CDLL(os.environ["SOFTMAX_ON_THREADS"])
    monkeypatch.setattr(_softmax, "_DEVICE", "cpu")
    monkeypatch.setattr(_softmax, "_launch", lambda call, _: emulated.Softmax(call, 0, None))
    return "cpu"


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("shape", "mask_shape", "causal"),
    [
        ((2, 3, 5, 1), None, False),
        ((2, 3, 9, 7), (2, 1, 1, 7), True),
        ((2, 2, 5, 64), (2, 1, 5, 64), False),
        ((3, 4, 1001), (4, 1), True),
        ((3, 2048), None, True),
        ((2, 4104), (4104,), False),
        ((2, 16_391), (2, 16_391), True),
        ((2, 40_000), (2, 40_000), False),
        ((0, 4), None, False),
    ],
)
def test_softmax_and_its_gradient_match_torch(device, dtype, shape, mask_shape, causal):
    torch.manual_seed(0)
    x = (torch.randn(shape, device=device) * 4).to(dtype).requires_grad_()
    hidden = torch.zeros(shape, dtype=torch.bool, device=device)
    mask = None
    if mask_shape:
        mask = torch.rand(mask_shape, device=device) < 0.3
        mask[0] = True
        hidden |= mask
    if causal:
        hidden |= torch.ones(shape[-2:], dtype=torch.bool, device=device).triu(
            1 + shape[-1] - shape[-2]
        )
    wide = x.detach().double().requires_grad_()
    expected = (wide * 0.7).masked_fill(hidden, -1e30).softmax(-1).masked_fill(hidden, 0)
    change = torch.randn_like(x)
    output = scaled_masked_softmax(x, mask, 0.7, causal=causal)
    output.backward(change)
    expected.backward(change.double())
    torch.testing.assert_close(output, expected.to(dtype))
    torch.testing.assert_close(
        x.grad, wide.grad.to(dtype), atol=max(1e-5, 4 * torch.finfo(dtype).eps), rtol=0.02
    )
    assert not output[hidden].any()
    assert not x.grad[hidden].any()


def test_softmax_refuses_what_it_cannot_take(device):
    x = torch.ones(2, 4, device=device)
    for arguments, message in (
        ((x.double(),), "use float32"),
        ((x.t(),), "not contiguous"),
        ((x[0],), "2 to 4"),
        ((x, x), "torch.bool"),
        ((x, x[:, :3].bool()), "cannot be broadcast"),
        ((x.to("meta"),), "move it to"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            scaled_masked_softmax(*arguments)
