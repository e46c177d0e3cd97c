"""What `patch`, `diagnose` and `initialize` stand on. It imports none of them."""

from .trial import Trial, copy_tensors

__all__ = ["Trial", "copy_tensors"]
