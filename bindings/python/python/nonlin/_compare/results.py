"""The results file: a header that identifies the study, and then a line of JSON for each run."""

import codecs
import json
import os
import reprlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

from .. import _native
from .._text import printable

_FORMAT, _VERSION = "nonlin.compare results", 1
_LONGEST_LINE_MIB = 256
_RUN_START = b'{"activation"'


class ResultsFile:
    """Locked while the study, or any run that it started, may still write. After that nothing can."""

    def __init__(self, path: Path) -> None:
        self.journal, self.identity = _native.Journal(path), path.stat()
        self.has_study = True
        self._writers, self._counting = 1, threading.Lock()

    def hold(self) -> None:
        with self._counting:
            self._writers += 1

    def release(self) -> None:
        with self._counting:
            self._writers -= 1
            if not self._writers:
                self.close()

    def close(self) -> None:
        self.journal.unlock()
        self.journal.close()

    def append(self, line: str) -> None:
        self.journal.append(line.encode() + b"\n")


_OPEN: WeakSet[ResultsFile] = WeakSet()
_OPENING = threading.Lock()


def _close_inherited() -> None:
    """A forked worker shares its parent's lock, and would keep it after the parent was killed."""
    global _OPENING
    _OPENING = threading.Lock()
    for file in _OPEN:
        file.journal.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


def _is_whole(line: bytes) -> bool:
    return _native.json_problem(line.decode(errors="replace")) is None


def _is_torn_run(line: bytes) -> bool:
    """Whether it is what a crash leaves of a run: its start, or zeros where the disk had none of it yet."""
    start = line.rstrip(b"\0")[: len(_RUN_START)]
    return _RUN_START.startswith(start) and b"\n" not in line and b"\r" not in line and not _is_whole(line)


def _check_header(line: bytes, header: dict[str, Any]) -> None:
    if problem := _native.json_problem(line.decode(errors="replace")):
        raise ValueError(f"it is not a results file of nonlin.compare in UTF-8, or line 1 is damaged: {problem}")
    found = json.loads(line)
    if found.get("format") != _FORMAT:
        raise ValueError("it is not a results file of nonlin.compare")
    if found.get("version") != _VERSION:
        version = reprlib.repr(found.get("version"))
        raise ValueError(f"it has format version {version}, and this nonlin reads version {_VERSION}")
    for key, value in header.items():
        if value is not None and found.get(key) != value:
            raise ValueError(
                f"it is from a different study, with {key}={found.get(key)!r} where this one has {value!r}"
            )


def _lines(journal: _native.Journal) -> Iterator[tuple[int, bytes]]:
    longest = _LONGEST_LINE_MIB << 20
    for number, line in enumerate(iter(lambda: journal.read_line(longest + 1), b""), 1):
        if len(line) > longest:
            raise ValueError(f"line {number} is longer than the limit of {_LONGEST_LINE_MIB} MiB")
        yield number, line.removeprefix(codecs.BOM_UTF8)


def _restore(journal: _native.Journal, study: _native.Study, label: str | None) -> None:
    """Gives `study` the file's outcomes, and readies the file for more. Nothing is written unless all is accepted."""
    header = {"format": _FORMAT, "version": _VERSION, **json.loads(study.design()), "label": label}
    heading, lines = json.dumps(header).encode() + b"\n", _lines(journal)
    _, line = next(lines, (1, b""))
    if heading[:-1].startswith(line):
        journal.append(heading[len(line) :])
        return
    _check_header(line, header)
    for number, line in lines:
        if _is_torn_run(line):
            journal.shorten(len(line))
            return
        try:
            if line.strip():
                study.restore(line.decode())
        except ValueError as cause:
            raise ValueError(f"line {number} is damaged, and can be deleted ({cause})") from None
    if not line.endswith(b"\n"):
        journal.append(b"\n")


def _open(path: Path) -> ResultsFile:
    """A study that was interrupted in this process gives the file up, and its late runs are dropped."""
    file = ResultsFile(path)
    with _OPENING:
        for other in _OPEN:
            if not other.has_study and os.path.samestat(other.identity, file.identity):
                other.close()
        _OPEN.add(file)
    return file


@contextmanager
def results_file(
    name: str | os.PathLike[str], study: _native.Study, label: str | None, resume: bool
) -> Iterator[ResultsFile]:
    path = Path(name).absolute()
    if path.exists() and not path.is_file():
        raise ValueError(printable(f"`results` is {path}, expected a regular file"))
    file = _open(path)
    if not file.journal.try_lock():
        raise ValueError(printable(f"{path} is in use by another study: name a new file, or wait and pass resume=True"))
    try:
        if path.stat().st_size and not resume:
            raise ValueError(
                f"{printable(str(path))} already exists. To reuse its runs, pass resume=True, but only if the "
                "model, the data and the training are unchanged. To start again, name a new file"
            )
        try:
            _restore(file.journal, study, label)
        except ValueError as cause:
            raise ValueError(printable(f"cannot resume from {path}: {cause}")) from None
        yield file
    finally:
        file.has_study = False
        file.release()
