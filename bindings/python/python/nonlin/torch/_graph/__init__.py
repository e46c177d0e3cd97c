"""What `patch`, `diagnose` and `initialize` stand on. It imports none of them."""

from .memory import is_wrapper, unguarded
from .trial import RunBatch, Trial, copy_tensors, eager

__all__ = ["RunBatch", "Trial", "copy_tensors", "eager", "is_wrapper", "unguarded"]
