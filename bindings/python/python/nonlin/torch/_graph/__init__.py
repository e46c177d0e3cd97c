"""What `patch`, `diagnose` and `initialize` stand on. It imports none of them."""

from .trial import RunBatch, Trial, copy_tensors, eager

__all__ = ["RunBatch", "Trial", "copy_tensors", "eager"]
