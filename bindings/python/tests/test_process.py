"""The package inside a process: imports, threads, forks and the command."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import numpy as np
import pytest

import nonlin

COMMAND = Path(sysconfig.get_path("scripts")) / "nonlin"


def python(code, **environment):
    arguments = [sys.executable, "-c", code]
    return subprocess.run(
        arguments, env=os.environ | environment, capture_output=True, text=True, check=True, timeout=120
    )


def test_only_numpy_is_imported():
    code = "import nonlin, sys; nonlin.gelu([1]); print({'numpy', 'torch', 'ml_dtypes'} & set(sys.modules))"
    assert python(code).stdout == "{'numpy'}\n"


def test_environment():
    code = "import nonlin; print(nonlin.isa(), nonlin.num_threads())"
    assert python(code, NONLIN_ISA="portable", NONLIN_NUM_THREADS="3").stdout == "portable 3\n"
    assert "NONLIN_ISA is `sse`" in python(code, NONLIN_ISA="sse").stderr


def test_threads_do_not_change_the_result():
    x = np.linspace(-9, 9, 1_000_003, dtype=np.float32)
    results = set()
    try:
        for threads in (1, 3):
            nonlin.set_num_threads(threads)
            assert nonlin.num_threads() == threads
            results.add(nonlin.gelu(x).tobytes())
    finally:
        nonlin.set_num_threads(0)
    assert len(results) == 1


def test_a_large_call_releases_the_gil():
    x, start, ran = np.ones(1 << 22), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(start.wait()))
    interval = sys.getswitchinterval()
    # The interpreter now never takes the GIL from this thread, so the other runs only if a call gives it up.
    sys.setswitchinterval(1000)
    try:
        other.start()
        start.set()
        assert any(nonlin.mish(x, out=x) is x and ran for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_computes():
    code = """if True:
        import os, nonlin, numpy as np
        x = np.ones(1 << 20)
        y = nonlin.gelu(x)
        if not os.fork():
            os._exit(5 if (nonlin.gelu(x) == y).all() else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(code, NONLIN_NUM_THREADS="2").stdout == "5\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_openmp_takes_large_address_calls_except_after_a_fork():
    code = """if True:
        import os, nonlin, numpy as np
        from ctypes import CFUNCTYPE, c_uint, c_void_p, cast
        teams = []

        @CFUNCTYPE(None, CFUNCTYPE(None, c_void_p), c_void_p, c_uint, c_uint)
        def parallel(body, data, threads, flags):
            teams.append(threads)
            body(data)

        def run(size, threads):
            x = np.full(size, 3.0)
            nonlin._native.Function("relu2", False, {}).run(0, 1, size, threads, x.ctypes.data, x.ctypes.data)
            assert (nonlin.identity(x) == 9).all()

        nonlin._native.use_openmp(cast(parallel, c_void_p).value)
        for size, threads in [(1 << 15, 2), (1 << 16, 3), (1 << 20, 1), (1 << 20, 4)]:
            run(size, threads)
        if os.fork():
            os.wait()
        else:
            run(1 << 20, 5)
            print(teams)
    """
    assert python(code).stdout == "[3, 4]\n"


def test_the_command():
    listed = subprocess.run([COMMAND, "list", "--json"], capture_output=True, check=True).stdout
    assert "swiglu_gpt_oss" in json.dumps(json.loads(listed))
    refused = subprocess.run([sys.executable, "-m", "nonlin", "lisst"], capture_output=True, text=True)
    assert refused.returncode == 2
    assert "Usage: nonlin" in refused.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_an_interrupt_ends_the_command():
    code = """if True:
        import signal, sys, threading
        from nonlin.__main__ import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.argv = ["nonlin", "verify", "--exhaustive"]
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        main()
    """
    with pytest.raises(subprocess.CalledProcessError) as ended:
        python(code)
    assert ended.value.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" not in ended.value.stderr
