"""Registering an operator with torch: its kernel, autograd node, shape rule and batching rule."""

from collections.abc import Callable, Container, Sequence
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor, is_grad_enabled
from torch._functorch.utils import enable_single_level_autograd_function, unwrap_dead_wrappers
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import _cuda
from ._direct import holds_values, is_plain, is_watched
from ._kernels import DTYPES, check_storage, held

_Result = TypeVar("_Result")
_AUTOCAST = torch.DispatchKeySet(torch.DispatchKey.AutocastCUDA)
_LIBRARY = torch.library.Library("nonlin", "DEF")  # type: ignore[no-untyped-call]


def _is_wrapper(x: object) -> bool:
    """Such as a DTensor or a jagged tensor, which has a rule for each of torch's operations and none for ours."""
    return hasattr(type(x), "__tensor_flatten__")


def lacks_kernel(x: Tensor, dtypes: Container[torch.dtype] = DTYPES, device: str = "cpu") -> bool:
    return (
        x.device.type != device or x.dtype not in dtypes or x.layout != torch.strided or x.is_nested or _is_wrapper(x)
    )


def saved_copy(x: Tensor) -> Tensor:
    """A copy for the backward pass. Torch's own would read past a storage that has been cut short."""
    if is_plain(x, any_device=True):
        check_storage(x)
    return x.clone()


class Operator(Generic[_Result]):
    """`torch.ops.nonlin.NAME`, whose tensor arguments come first.

    `kernel`, `fake` and `equivalent` take the operator's arguments, and so does `direct`, a quicker kernel that may
    decline with None. `derivative` takes the outputs' gradients and
    then those arguments, and returns a gradient for each tensor. The input tensors from `first_saved` on are
    all that is saved, or in their place the output. Tensors after the first may have any of `later_dtypes`.
    `batched` takes the operator, the batch size, each argument's batch axis and the arguments. `on_cuda` takes
    the arguments, and says whether `kernel` can run them on a GPU. `copies_input` and `needs_float32` take them too,
    and say whether to save a copy of the first, and whether CUDA's autocast widens them.
    """

    def __init__(
        self,
        schema: str,
        *,
        kernel: Callable[..., _Result],
        fake: Callable[..., Any],
        batched: Callable[..., Any],
        direct: Callable[..., _Result | None] | None = None,
        derivative: Callable[..., Sequence[Tensor | None]] | None = None,
        equivalent: Callable[..., Any] | None = None,
        on_cuda: Callable[..., bool] | None = None,
        copies_input: Callable[..., bool] | None = None,
        needs_float32: Callable[..., bool] | None = None,
        saves_output: bool = False,
        first_saved: int = 0,
        later_dtypes: Container[torch.dtype] = DTYPES,
    ) -> None:
        self.name = schema.partition("(")[0]
        self.tensors = schema.partition("->")[0].count("Tensor ")
        self._kernel, self.derivative, self.equivalent = kernel, derivative, equivalent
        self.copies_input, self.needs_float32, self._direct = copies_input, needs_float32, direct
        self.first_saved, self.on_cuda = first_saved, on_cuda
        self.saves_output, self.dtypes = saves_output, (DTYPES, *[later_dtypes] * (self.tensors - 1))
        _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
        self.overload = getattr(torch.ops.nonlin, self.name).default
        self._call: Callable[..., _Result] = self.overload
        self._apply: Callable[..., _Result] = self._node().apply
        _LIBRARY.impl(self.name, self._autograd, "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]
        for key in ("CompositeExplicitAutograd", "NestedTensorCPU", "NestedTensorCUDA"):
            _LIBRARY.impl(self.name, self._or_equivalent(self.kernel), key)  # type: ignore[no-untyped-call]
        if needs_float32 is not None:
            _LIBRARY.impl(self.name, self._autocast, "AutocastCUDA")  # type: ignore[no-untyped-call]
        torch.library.register_fake(self.overload, self._or_equivalent(fake), lib=_LIBRARY)
        torch.library.register_vmap(
            self.overload, lambda info, axes, *args: batched(self, info.batch_size, axes, args), lib=_LIBRARY
        )

    def __call__(self, *args: Any) -> _Result:
        if is_watched():
            return self._not_plain(*args)
        needs_grad, on_cpu = False, True
        for tensor, dtypes in zip(args, self.dtypes, strict=False):
            if not holds_values(tensor, dtypes, self.on_cuda is not None):
                return self._not_plain(*args)
            needs_grad = needs_grad or tensor.requires_grad
            on_cpu = on_cpu and tensor.is_cpu and not _cuda.is_on_gpu(tensor)
        if not on_cpu and self.needs_float32 and torch.is_autocast_enabled("cuda") and self.needs_float32(*args):
            return self._call(*args)
        if not on_cpu and self._lacks_kernel(args):
            return (self.equivalent or self._call)(*args)
        return self._record(self.kernel, *args) if needs_grad and is_grad_enabled() else self.kernel(*args)

    def kernel(self, *args: Any) -> _Result:
        if self._direct is not None and (result := self._direct(*args)) is not None:
            return result
        return self._kernel(*map(held, args[: self.tensors]), *args[self.tensors :])

    def _record(self, run: Callable[..., Any], *args: Any) -> _Result:
        if self.copies_input is not None and self.copies_input(*args):
            args = saved_copy(args[0]), *args[1:]
        return self._apply(run, *args)

    def _autocast(self, *args: Any) -> Any:
        if self.needs_float32 is not None and self.needs_float32(*args):
            tensors = [x.float() if x.is_floating_point() and x.itemsize < 4 else x for x in args[: self.tensors]]
            args = *tensors, *args[self.tensors :]
        with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
            return self.overload(*args)

    def _lacks_kernel(self, args: Sequence[Any]) -> bool:
        if self.on_cuda is not None and isinstance(first := args[0], Tensor) and _cuda.is_on_gpu(first):
            device = first.device
            for tensor in args[: self.tensors]:
                if (
                    not isinstance(tensor, Tensor)
                    or tensor.device != device
                    or lacks_kernel(tensor, device=device.type)
                ):
                    return True
            return not self.on_cuda(*args)
        pairs = zip(args, self.dtypes, strict=False)
        return any(lacks_kernel(tensor, dtypes) for tensor, dtypes in pairs if isinstance(tensor, Tensor))

    def _not_plain(self, *args: Any) -> _Result:
        # A backward operator's equivalent starts a transform, which cannot be done inside another's dispatch.
        is_transformed = not is_dynamo_compiling() and torch._C._are_functorch_transforms_active()
        if self.equivalent and is_transformed and (forward_ad._current_level >= 0 or self._lacks_kernel(args)):
            # As the dispatcher would, drop the wrappers of transforms that have ended.
            return cast(_Result, self.equivalent(*unwrap_dead_wrappers(args)))
        # Without autograd, as in inference mode, a wrapper would take the call before any kernel of ours.
        if self.equivalent and any(_is_wrapper(x) for x in args[: self.tensors]):
            return cast(_Result, self.equivalent(*args))
        return self._call(*args)

    def _or_equivalent(self, ours: Callable[..., Any]) -> Callable[..., Any]:
        def choose(*args: Any) -> Any:
            if not self._lacks_kernel(args):
                return ours(*args)
            if self.equivalent is None:
                raise TypeError(f"nonlin::{self.name} takes only dense floating-point tensors on the CPU")
            return self.equivalent(*args)

        return choose

    def _autograd(self, keys: Any, *args: Any) -> Any:
        """As `torch.library.register_autograd` would give, but that fails in `torch.func.grad` and loses tangents."""
        tensors = args[: self.tensors]
        forward_mode = forward_ad._current_level >= 0
        if self.equivalent is not None and (forward_mode or self._lacks_kernel(args)):
            return self.equivalent(*args)
        grad_mode = is_grad_enabled()

        def below_autograd(*args: Any) -> Any:
            # A node turns gradients off, but an enclosing transform still has to record this call.
            with torch.set_grad_enabled(grad_mode), torch._C._AutoDispatchBelowAutograd():
                return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *args)

        if forward_mode or (grad_mode and any(tensor.requires_grad for tensor in tensors)):
            with enable_single_level_autograd_function():
                return self._record(below_autograd, *args)
        return below_autograd(*args)

    def _node(self) -> Any:
        def forward(ctx: Any, run: Callable[..., Any], *args: Any) -> Any:
            output, ctx.rest = run(*args), args[self.tensors :]
            ctx.save_for_backward(*((output,) if self.saves_output else args[self.first_saved : self.tensors]))
            return output

        def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
            if self.derivative is None:
                raise RuntimeError(f"nonlin::{self.name} has no derivative: nonlin goes up to the second")
            return None, *self.derivative(*grads, *ctx.saved_tensors, *ctx.rest), *[None] * len(ctx.rest)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        base = torch.autograd.function._SingleLevelFunction
        return type("Nonlin" + self.name.title().replace("_", ""), (base,), methods)
