"""Races nonlin against other libraries in one process, and writes a page of tables and a chart."""

import argparse
import ctypes
import os
from pathlib import Path

ONE_THREAD = {"OMP_NUM_THREADS": "1", "NONLIN_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
AVX2_CAPS = {
    "NONLIN_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onednn", type=existing_file, required=True, metavar="LIB", help="conda-forge's libdnnl.so")
    parser.add_argument("--peers", type=existing_file, required=True, metavar="LIB", help="libnonlin_peers.so")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where field.md and field.svg go")
    parser.add_argument("--avx2", action="store_true", help="cap both sides at AVX2, and write field-avx2.*")
    parser.add_argument("--no-compiled", action="store_true", help="leave out torch.compile")
    parser.add_argument("--quick", action="store_true", help="only check that the race runs: its times mean little")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    # The libraries read these as they load, and oneDNN needs a newer libstdc++ than the one that NumPy would load.
    os.environ.update(ONE_THREAD | (AVX2_CAPS if options.avx2 else {}))
    ctypes.CDLL(str(options.onednn.with_name("libstdc++.so.6")), ctypes.RTLD_GLOBAL)
    import page

    page.write(options)


if __name__ == "__main__":
    main()
