"""Every use of a private part of torch, PyG or e3nn.

An upgrade may rename any of these without an error here, so each has a test in tests/test_upstream_*.py.
"""

import ctypes
import functools
import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from e3nn import o3
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes
from torch_geometric.data import Batch
from torch_geometric.data.storage import BaseStorage
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.to_hetero_transformer import ToHeteroTransformer

# torch


def in_func_transform() -> bool:
    """Whether this runs under `torch.func`."""
    return torch._C._are_functorch_transforms_active()


def in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def active_fake_mode() -> object | None:
    """The `FakeTensorMode` that this runs under, if any."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)


def is_watched() -> bool:
    """Whether something records or replaces the operators that run now, as tracers, modes and transforms do."""
    is_traced = torch.compiler.is_compiling() or torch._C._is_tracing() or torch._C._len_torch_dispatch_stack() > 0
    return is_traced or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def outside_modes() -> AbstractContextManager[object]:
    """Within this, operators compute real values, also while a fake mode or a tracer is active."""
    return _disable_current_modes()


def below_autograd() -> AbstractContextManager[object]:
    """Within this, an operator goes straight to its kernel, and records nothing for a backward pass."""
    return torch._C._AutoDispatchBelowAutograd()


def is_batched_gradient(x: Tensor) -> bool:
    """Whether ``x`` stands for many tensors, as in a backward pass with ``is_grads_batched=True``."""
    return torch._C._functorch.is_legacy_batchedtensor(x)


def open_batched_gradient(x: Tensor) -> tuple[Tensor, int]:
    """Those tensors stacked, and the level of nesting at which they were batched."""
    for level in range(64):
        if not is_batched_gradient(whole := torch._remove_batch_dim(x, level, 1, 0)):
            return whole, level
    raise ValueError("Nested batched gradients are not supported. Use torch.func.jacrev or torch.func.hessian.")


def batch_gradient(whole: Tensor, level: int) -> Tensor:
    """The inverse of `open_batched_gradient`."""
    return torch._add_batch_dim(whole, 0, level)


def assert_on_device(condition: Tensor, message: str) -> None:
    """Stop with a RuntimeError unless the one value is true. A GPU checks in its own time, and the host goes on."""
    torch._assert_async(condition, message)


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether something expects the module itself to be called."""
    forward = module._forward_pre_hooks or module._forward_hooks
    backward = module._backward_pre_hooks or module._backward_hooks
    return bool(forward or backward)


def lerp_each_(tensors: Sequence[Tensor], ends: Sequence[Tensor], weight: float) -> None:
    """``lerp_`` on each of many tensors, in one launch where the device can."""
    torch._foreach_lerp_(list(tensors), list(ends), weight)


def scale_and_add_each_(tensors: Sequence[Tensor], scale: float, others: Sequence[Tensor], alpha: float) -> None:
    """``mul_(scale).add_(other, alpha=alpha)`` on each of many tensors, in two launches where the device can."""
    torch._foreach_mul_(list(tensors), scale)
    torch._foreach_add_(list(tensors), list(others), alpha=alpha)


def ask_for_unscaled_gradients(optimizer: torch.optim.Optimizer) -> None:
    """Make a gradient scaler undo its factor before a step. It leaves that to a fused optimiser's own kernel."""
    optimizer._step_supports_amp_scaling = False  # type: ignore[attr-defined]


@functools.cache
def openmp_parallel() -> Callable[..., None] | None:
    """The function that runs a task on torch's own threads, where those are GNU OpenMP's."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


# e3nn


def e3nn_linear(irreps_in: o3.Irreps, irreps_out: o3.Irreps) -> o3.Linear:
    """e3nn's layer without its search for an order of contraction, which is slow and has nothing to find."""
    return o3.Linear(irreps_in, irreps_out, _optimize_einsums=False)


# PyG's layers


class OpenMessagePassing(MessagePassing):
    """Keeps PyG's general `propagate`. Its generated one has a fixed signature, which subclasses could not extend."""

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        pass

    def _index_select(self, src: Tensor, index: Tensor) -> Tensor:
        return self._rows_for_edges(src, index)

    def _rows_for_edges(self, x: Tensor, index: Tensor) -> Tensor:
        """How `propagate` makes ``x_j`` or ``x_i`` from ``x``."""
        return x.index_select(self.node_dim, index)


def has_message_hooks(layer: MessagePassing) -> bool:
    """Whether something watches the layer's `propagate`, `message` or `aggregate`."""
    propagate = layer._propagate_forward_pre_hooks or layer._propagate_forward_hooks
    message = layer._message_forward_pre_hooks or layer._message_forward_hooks
    aggregate = layer._aggregate_forward_pre_hooks or layer._aggregate_forward_hooks
    return bool(propagate or message or aggregate)


def message_arguments(layer: MessagePassing) -> set[str]:
    """The names that the layer's `message`, `aggregate` and `update` ask `propagate` for."""
    return set(layer._user_args)


def hetero_aggregation() -> str | None:
    """While `to_hetero` copies a layer: how it will merge that layer's outputs, if several reach one type of node."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is ToHeteroTransformer.init_submodule.__code__:
            transformer = frame.f_locals["self"]
            targets = [edge_type[-1] for edge_type in transformer.metadata[1]]
            return transformer.aggr if len(set(targets)) < len(targets) else None
    return None


# PyG's data


def store_key(store: BaseStorage) -> Any:
    """A store's node type or edge type, or None in a `Data`."""
    return store._key


def forget_attribute_kinds(store: BaseStorage) -> None:
    """PyG remembers which attributes it took for those of nodes and edges, also after their lengths change."""
    vars(store).pop("_cached_attr", None)


def is_batch(data: object) -> bool:
    """Whether it is a batch that knows where each graph's share of each attribute lies."""
    return isinstance(data, Batch) and "_slice_dict" in vars(data.stores[0])


def batch_slices(data: Any, store: BaseStorage) -> Mapping[str, Any]:
    """For each attribute of the store, where each graph's share starts. Empty for a single graph."""
    records = vars(data.stores[0]).get("_slice_dict", {})
    return records if store._key is None else records.get(store._key, {})


def set_batch_slices(batch: Batch, store: BaseStorage, slices: Any, offsets: Mapping[str, Any]) -> None:
    """Record ``slices`` for each attribute in ``offsets``, with what batching added to each graph's values of it.

    Both are tensors or, for an attribute that is a dict, dicts of the same form.
    """
    records: dict[str, dict[str, Any]] = {"_slice_dict": dict.fromkeys(offsets, slices), "_inc_dict": dict(offsets)}
    # The records are shared with the batch that this one was copied from, so they are replaced and not edited.
    for name, entries in records.items():
        record = getattr(batch, name)
        if store._key is None:
            setattr(batch, name, {**record, **entries})
        else:
            setattr(batch, name, {**record, store._key: {**record.get(store._key, {}), **entries}})


def drop_batch_slices(batch: Batch, store: BaseStorage, keys: Iterable[str]) -> None:
    """Forget attributes that the store no longer has."""
    dropped = set(keys)
    kept = {key: slices for key, slices in batch_slices(batch, store).items() if key not in dropped}
    batch._slice_dict = kept if store._key is None else {**batch._slice_dict, store._key: kept}


def set_graph_sizes(store: BaseStorage, sizes: list[int]) -> None:
    """The ``num_nodes`` that each graph gets back when its batch is taken apart."""
    store._num_nodes = sizes
