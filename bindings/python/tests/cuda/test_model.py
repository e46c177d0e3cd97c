"""The CUDA path from end to end, with the emitted source compiled for the host."""

import ctypes.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the model is a Linux library")


def assert_contract(modelled, *arguments):
    verdict = modelled("-m", "nonlin", "verify", "--cuda", *arguments).splitlines()[-1]
    assert re.fullmatch(r"The contract holds for all \d{6,} outputs on cuda:0, cuda:1, .*cuda:4\.", verdict)


def test_indexing_and_torch(modelled):
    modelled("-m", "pytest", "-q", "-p", "no:cacheprovider", str(Path(__file__).with_name("under_model.py")))


def test_swiglu_keeps_the_contract(modelled):
    assert_contract(modelled, "swiglu")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "swish --param beta=-0.3",
        "swiglu --param beta=1e-30",
        "softplus --param beta=20",
        "celu --param alpha=-0.7",
        "celu --param alpha=3e38",
        "hard_sigmoid --param alpha=0.2",
        "selu --param alpha=1e30 --param gamma=1e20",
    ],
)
def test_every_kernel_keeps_the_contract(modelled, arguments):
    assert_contract(modelled, *arguments.split())


@pytest.mark.slow
def test_every_kernel_passes_its_check(modelled):
    modelled(
        "-c",
        "from nonlin._native import *; "
        "[CudaKernel(function, backward, dtype, None, device) for function in Function.catalogue() "
        "for backward in (False, True) for dtype in (0, 2, 3) for device in range(5)]",
    )


@pytest.mark.skipif(ctypes.util.find_library("cuda") is not None, reason="this machine has a driver")
def test_a_missing_driver_is_an_error():
    finished = subprocess.run([sys.executable, "-m", "nonlin", "verify", "--cuda"], capture_output=True, text=True)
    assert (finished.returncode, "driver (libcuda) was not found" in finished.stderr) == (1, True)
