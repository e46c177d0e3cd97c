import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def modelled(tmp_path_factory):
    """Runs Python with a model of the driver and of NVRTC, under which the host's memory is a GPU's."""
    folder = tmp_path_factory.mktemp("cuda")
    shutil.copy(HERE / "device.h", folder)
    library = folder / "libcuda.so"
    subprocess.run(["c++", "-shared", "-fPIC", f'-DFOLDER="{folder}"', HERE / "driver.cpp", "-o", library], check=True)

    def run(*arguments, **settings):
        environment = os.environ | {"LD_LIBRARY_PATH": str(folder), "NONLIN_NVRTC": str(library)} | settings
        finished = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    return run
