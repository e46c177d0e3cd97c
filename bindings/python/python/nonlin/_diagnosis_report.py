"""The result of a diagnosis, in each of its forms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from . import _native
from ._report import BaseReport


class DiagnosisError(Exception):
    """Raised by `raise_on`. `findings` holds those that were grave enough."""

    def __init__(self, message: str, findings: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


class Report(BaseReport):
    """A diagnosis. Printing it gives a summary, and a notebook shows its page.

    `findings`, `sites` and `unseen` are the lists of those names in `to_dict()`.
    """

    _kind = "diagnosis"
    _forms: _native.Diagnosis

    def _read(self, fields: dict[str, Any]) -> None:
        self._forms = _native.Diagnosis(self._json)
        self.findings: list[dict[str, Any]] = fields["findings"]
        self.sites: list[dict[str, Any]] = fields["sites"]
        self.unseen: list[str] = fields["unseen"]

    def raise_on(self, severity: Literal["error", "warning", "info"] = "error") -> None:
        """Raises `DiagnosisError` if any finding is this grave or graver."""
        if grave := self._forms.findings_from(severity):
            heading = f"{len(grave)} finding{'s' * (len(grave) > 1)} of severity {severity} or above"
            findings = self.to_dict()["findings"]
            message = "\n\n".join([heading, *(text for _, text in grave)])
            raise DiagnosisError(message, [findings[index] for index, _ in grave])
