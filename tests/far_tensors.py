"""Tensors that claim to be on another device, for machines that have none."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

FAR = torch.device("meta")


class _FarTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), dtype=values.dtype, device=FAR
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("used outside FarDevice")


class FarDevice(TorchDispatchMode):
    """In this context, FAR keeps values, and refuses to mix its tensors with the CPU's, as a GPU does."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        tensors = [each for each in tree_leaves((arguments, keywords)) if torch.is_tensor(each)]
        is_far = any(isinstance(each, _FarTensor) for each in tensors)
        assert not is_far or all(isinstance(each, _FarTensor) or not each.ndim for each in tensors), function
        if keywords.get("device") is not None:
            is_far, keywords["device"] = keywords["device"] == FAR, torch.device("cpu")
        arguments, keywords = tree_map(lambda each: getattr(each, "held", each), (arguments, keywords))
        found = function(*arguments, **keywords)
        return tree_map(lambda each: _FarTensor(each) if is_far and torch.is_tensor(each) else each, found)
