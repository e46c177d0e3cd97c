"""What every report can do: print, save, load and show itself in a notebook."""

from __future__ import annotations

import html
import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from . import _files, _native

_Self = TypeVar("_Self", bound="BaseReport")
_MOST_MIB = 1024


class _Forms(Protocol):
    def summary(self) -> str: ...
    def html(self) -> str: ...


class BaseReport(ABC):
    """A report's JSON, in each of its forms."""

    _kind: ClassVar[str]
    _forms: _Forms

    def __init__(self, json_text: str) -> None:
        self._json = json_text
        self._read(_files.parse_json(json_text, self._kind))

    @abstractmethod
    def _read(self, fields: dict[str, Any]) -> None:
        """Sets `_forms`, which checks the JSON, and then the attributes that stand for its fields."""

    @classmethod
    def load(cls: type[_Self], path: str | os.PathLike[str]) -> _Self:
        """Reads a report that was saved as JSON."""
        return _files.load(path, cls._kind, _MOST_MIB, cls)

    def to_dict(self) -> dict[str, Any]:
        """A fresh copy of everything in the report."""
        fields: dict[str, Any] = json.loads(self._json)
        return fields

    def to_json(self) -> str:
        """The same as JSON."""
        return self._json

    def to_html(self) -> str:
        """One page with charts, which runs no script and fetches nothing."""
        return self._forms.html()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page to a path that ends in .html, or the JSON to one that ends in .json. It is all or nothing."""
        form = {".html": self.to_html, ".json": self.to_json}.get(Path(path).suffix.lower())
        if form is None:
            raise ValueError(f"`path` is {os.fspath(path)!r}, expected it to end in .html or .json")
        _native.write_file(path, form())

    def __repr__(self) -> str:
        return self._forms.summary()

    def __reduce__(self) -> tuple[type[BaseReport], tuple[str]]:
        return type(self), (self._json,)

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles from the notebook. Without the base, its links would load the notebook.
        page = self.to_html().replace("<head>", '<head><base href="about:srcdoc">', 1)
        style = "width:100%;height:640px;border:0"
        return f'<iframe title="nonlin {self._kind}" sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'
