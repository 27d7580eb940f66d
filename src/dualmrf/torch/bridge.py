"""From tensors of any device and precision to NumPy's arrays, and back into autograd."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import torch

from dualmrf.runtime.arrays import Array, Floats
from dualmrf.runtime.threads import available_cores

Function = TypeVar("Function", bound=Callable[..., Any])
Pullback = Callable[[Floats], Sequence[Array]]  # from a weight per sample to the weighted losses' gradients


def untraced(function: Function) -> Function:
    """torch.compile cannot trace NumPy's views or Numba's kernels, so it is to call the function as it is."""
    disabled = torch.compiler.disable(function)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:  # torch.compile(disabled) would enable it again
        return disabled(*arguments, **keywords)

    return cast(Function, call)


def thread_count() -> int:
    """As many as PyTorch may use."""
    return min(int(torch.get_num_threads()), available_cores())


def widened(tensor: Any) -> Any:
    """The tensor in float32, unless it is in float64."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def as_array(data: Any) -> Array:
    """The values of a tensor, an array or a list. It may share their memory, so it is only to be read."""
    if not torch.is_tensor(data):
        return np.asarray(data)
    data = data.detach().cpu()
    return np.asarray((widened(data) if data.is_floating_point() else data).numpy())


def as_result(array: Array, inputs: Sequence[Any]) -> Any:
    """A tensor on the first input's device: float64 if any input is, and otherwise float32."""
    is_double = any(each.dtype == torch.float64 for each in inputs)
    return _as_tensor(array, np.float64 if is_double else np.float32, inputs[0].device)


def _as_tensor(array: Array, dtype: Any, device: Any) -> Any:
    """The precision changes first, since some devices have no float64."""
    with np.errstate(over="ignore"):
        return torch.from_numpy(array.astype(dtype, copy=False)).to(device)


def differentiable(solve: Callable[..., tuple[Floats, Pullback]], *inputs: Any) -> Any:
    """The losses, (batch,), that solve(*the inputs' arrays) gives, as a tensor that autograd can follow."""
    return _Losses.apply(solve, *map(widened, inputs))


class _Losses(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, solve: Callable[..., tuple[Floats, Pullback]], *inputs: Any) -> Any:
        """Each sample's loss. The way to its gradients is kept for `backward`."""
        arrays = [as_array(each) for each in inputs]
        losses, context.pullback = solve(*arrays)
        context.kinds = [(array.dtype, each.device) for array, each in zip(arrays, inputs, strict=True)]
        context.save_for_backward(*inputs)
        return as_result(losses, inputs)

    @staticmethod
    def backward(context: Any, outer: Any) -> Any:
        """The inputs' gradients, with each sample's scaled by its entry of `outer`, (batch,)."""
        with np.errstate(over="ignore", invalid="ignore"):  # a loss scaler looks for inf and NaN
            arrays = context.pullback(as_array(outer).astype(float))
        gradients = [_as_tensor(array, *kind) for array, kind in zip(arrays, context.kinds, strict=True)]
        if torch.is_grad_enabled():  # create_graph=True
            gradients = [_Gradient.apply(each, outer, *context.saved_tensors) for each in gradients]
        return None, *gradients


class _Gradient(torch.autograd.Function):  # type: ignore[misc]
    """Ties a gradient to what it depends on. Autograd would take it for a constant."""

    @staticmethod
    def forward(context: Any, gradient: Any, *inputs: Any) -> Any:
        """A copy of the gradient, which autograd takes to depend on the inputs."""
        return gradient.clone()

    @staticmethod
    def backward(context: Any, outer: Any) -> Any:
        """Refuse, since a silent zero would be a wrong second derivative."""
        raise RuntimeError("a CRF's loss has no second derivatives")
