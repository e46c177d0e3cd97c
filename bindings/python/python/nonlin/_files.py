"""Reading the JSON that nonlin saved. `_native.write_file` is the one way to write it."""

import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from . import _native
from ._text import printable

_Loaded = TypeVar("_Loaded")
_MIB = 1 << 20


def parse_json(text: str, kind: str) -> dict[str, Any]:
    if problem := _native.json_problem(text):
        raise ValueError(f"not a nonlin {kind}: {problem}")
    fields: dict[str, Any] = json.loads(text)
    return fields


def _read(path: str | os.PathLike[str], most_mib: int) -> bytearray:
    content = bytearray()
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        # A pipe has no size to go by.
        while max(size, len(content)) <= most_mib * _MIB:
            if not (chunk := file.read(_MIB)):
                return content
            content += chunk
    raise ValueError(f"it is larger than the limit of {most_mib} MiB")


def load(path: str | os.PathLike[str], kind: str, most_mib: int, parse: Callable[[str], _Loaded]) -> _Loaded:
    """What `parse` makes of a JSON file's text. A `ValueError` names the file and the cause."""
    try:
        content = _read(path, most_mib)
        return parse(content.decode(json.detect_encoding(content)).strip())
    except UnicodeDecodeError:
        cause = f"not a nonlin {kind}: it is truncated, or is not JSON in UTF-8"
    except ValueError as error:
        cause = str(error)
    raise ValueError(printable(f"{os.fspath(path)} cannot be loaded: {cause}"))
