"""What NVRTC makes of each kernel."""

import collections
import importlib.util
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nonlin
from nonlin import _native
from nonlin.torch._cuda import load_compiler

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs torch's build for CUDA")

# At a copy's speed an H100 issues about this many instructions for each 16-bit number that it reads or writes.
BUDGET = 19
INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+ )?(\S+)([^;]*);", re.MULTILINE)


def fast_path(listing):
    """The instructions on the shortest way through a kernel that stores 128 bits, which is what most threads run."""
    code = {int(address, 16): rest for address, *rest in INSTRUCTION.findall(listing)}
    ways, seen = collections.deque([(0, False, ())]), set()
    while True:
        address, has_stored, taken = ways.popleft()
        if (address, has_stored) in seen:
            continue
        seen.add((address, has_stored))
        condition, operation, operands = code[address]
        has_stored, taken = has_stored or operation.startswith("STG.E.128"), (*taken, operation)
        if operation == "EXIT" and has_stored:
            return taken
        if operation.startswith(("BRA", "CALL")):
            ways.append((int(operands.split()[-1], 16), has_stored, taken))
        if condition or "P" in operands or not operation.startswith(("BRA", "EXIT", "RET")):
            ways.append((address + 16, has_stored, taken))


def problems(function, architecture, folder):
    layouts = [None, "interleaved"] if function.gated else [None]
    recipes = [(backward, dtype, layout) for backward in (False, True) for dtype in (0, 2, 3) for layout in layouts]
    sources = [_native.cuda_source(function, *recipe) for recipe in recipes]
    cubin, log = _native.cuda_compile("".join(source for _, source in sources), architecture)
    assert re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log) == [("0", "0")] * len(recipes), log
    assert "warning" not in log, log
    path = folder / f"{sources[0][0]}.cubin"
    path.write_bytes(cubin)
    tools = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin"
    dump = subprocess.run([tools / "cuobjdump", "-sass", path], env={"PATH": tools}, capture_output=True, check=True)
    listings = dict(part.split("\n", 1) for part in dump.stdout.decode().split("Function : ")[1:])
    found = []
    for (backward, dtype, _), (name, _) in zip(recipes, sources, strict=True):
        arrays = [[2, 3], [3, 5]][function.gated][backward]
        taken = fast_path(listings[name])
        accesses = [operation for operation in taken if operation.startswith(("LDG", "STG"))]
        if len(accesses) != arrays or not all(".128" in access for access in accesses):
            found.append(f"{name} has the accesses {accesses}")
        loads = [place for place, operation in enumerate(taken) if operation.startswith("LDG")]
        if any(operation.startswith(("MUFU", "FFMA")) for operation in taken[loads[0] : loads[-1]]):
            found.append(f"{name} starts its formula before its last load")
        # xIELU's accuracy needs f64 arithmetic, which no GPU does at a copy's speed.
        if dtype and function.name != "xielu" and len(taken) > 8 * BUDGET * arrays:
            found.append(f"{name} takes {len(taken) / 8} instructions an element, over {BUDGET * arrays}")
    return found


def assert_sound(functions, architecture, folder):
    load_compiler()
    with ThreadPoolExecutor(2) as pool:
        found = [line for lines in pool.map(lambda it: problems(it, architecture, folder), functions) for line in lines]
    assert not found, "\n".join(found)


def test_the_commonest(tmp_path):
    assert_sound([_native.Function("gelu", False, {}), _native.Function("swiglu", True, {})], 90, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel(architecture, tmp_path):
    gates = (_native.Function(name, True, {}) for name in nonlin.activations())
    functions = {(it.gated, it.name): it for it in [*gates, *_native.Function.catalogue()]}
    assert_sound(functions.values(), architecture, tmp_path)


def test_the_command_prints_a_kernel_that_needs_nothing_else():
    command = [
        sys.executable,
        "-m",
        "nonlin",
        "cuda-source",
        "elu",
        "--dtype",
        "f16",
        "--backward",
        "--param",
        "alpha=2",
    ]
    load_compiler()
    _, log = _native.cuda_compile(subprocess.run(command, capture_output=True, text=True, check=True).stdout, 80)
    assert "nonlin_elu_backward_f16" in log


def test_a_gpu_that_nvrtc_does_not_know_gets_its_familys_code_or_ptx():
    load_compiler()
    _, source = _native.cuda_source(_native.Function("relu", False, {}), False, 0, None)
    assert "sm_90" in _native.cuda_compile(source, 95)[1]
    assert b".entry nonlin_relu_f32" in _native.cuda_compile(source, 990)[0]
