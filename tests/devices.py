"""What a call would cost on a GPU, counted without one.

    with SimulatedGpu() as gpu:
        model, data = model.to(gpu.device), data.to(gpu.device)
        model(data).sum().backward()            # The first call may wait.
        with gpu.counting() as count:
            model(data).sum().backward()
    assert count.waits == []

Torch's own fake CUDA tensors have no values and, in a build without CUDA, no autograd. These have both.
"""

import contextlib
import traceback
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten

# `make gpu` selects the cases with this mark, and without a GPU they are skipped.
CUDA = pytest.param("cuda", marks=pytest.mark.cuda)
DEVICES = ["cpu", CUDA]

# Their result, or its shape, is a value that the host must wait for. The last few read a status on CUDA.
READS = {
    aten._local_scalar_dense,
    aten.item,
    aten.is_nonzero,
    aten.equal,
    aten.allclose,
    aten.nonzero,
    aten.masked_select,
    aten.bincount,
    aten._unique2,
    aten.unique_dim,
    aten.unique_consecutive,
    aten._linalg_check_errors,
    aten._linalg_svd,
    aten._linalg_eigh,
    aten.linalg_matrix_exp,
}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# cuSOLVER has taken so many matrices at once, and has refused more.
DECOMPOSITIONS = {aten._linalg_eigh, aten._linalg_svd, aten.linalg_pinv}
LARGEST_BATCH = 16_000


class Count(TorchDispatchMode):
    """Within ``with Count() as count:``, ``count.operators`` lists the operators of both passes, views aside."""

    def __init__(self):
        super().__init__()
        self.operators = []
        self.waits = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if not func.is_view:
            self.operators.append(func.name())
        return func(*args, **(kwargs or {}))


class OnGpu(torch.Tensor):
    """A tensor that says it is on CUDA, and keeps its values on the CPU."""

    is_cuda = True
    is_meta = False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        with torch.inference_mode(values.is_inference()):
            self = torch.Tensor._make_wrapper_subclass(
                cls,
                values.shape,
                strides=values.stride(),
                storage_offset=values.storage_offset(),
                dtype=values.dtype,
                device=SimulatedGpu.device,
            )
        self.held = values
        return self

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnGpu({self.held})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("This tensor has outlived its SimulatedGpu.")


class SimulatedGpu(TorchDispatchMode):
    """Serves ``SimulatedGpu.device``, on which the library takes the code that CUDA takes.

    The library's own operators are single steps here, and the CPU computes them. As on a real GPU, mixing devices is an
    error. With ``float64=False`` so is that dtype, as on Apple's.
    """

    device = torch.device("meta", 1)

    def __init__(self, *, float64=True):
        super().__init__()
        self.float64 = float64
        self._count = Count()

    @contextlib.contextmanager
    def counting(self):
        """A `Count` whose ``waits`` names each read by the host, and each copy from it, with its line of source."""
        self._count = Count()
        with self._count as count:
            yield count
        self._count = Count()

    def __enter__(self):
        # These two build their tensor out of any mode's sight.
        self._patches = pytest.MonkeyPatch()
        for name in ("tensor", "as_tensor"):
            self._patches.setattr(torch, name, self._by_way_of_the_cpu(getattr(torch, name)))
        self._patches.setattr(OnGpu, "new_tensor", lambda x, data: torch.tensor(data, dtype=x.dtype, device=x.device))
        self._patches.setattr(OnGpu, "__torch_dispatch__", classmethod(lambda _, *call: self.__torch_dispatch__(*call)))
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.undo()
        return super().__exit__(*error)

    def _by_way_of_the_cpu(self, build):
        def patched(data, *args, device=None, **kwargs):
            if device == self.device and not isinstance(data, torch.Tensor):
                return build(data, *args, **kwargs).to(device)
            return build(data, *args, device=device, **kwargs)

        return patched

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        on_gpu = any(isinstance(tensor, OnGpu) for tensor in tensors)
        target = kwargs.get("device")
        if not on_gpu and target != self.device:
            return func(*args, **kwargs)

        if func.overloadpacket in DECOMPOSITIONS and args[0].shape[:-2].numel() > LARGEST_BATCH:
            raise RuntimeError(f"{func} got more matrices than cuSOLVER is known to take.")
        if func.overloadpacket is aten.index and not isinstance(args[0], OnGpu):
            raise RuntimeError("A tensor on the host cannot be indexed by one on the device.")
        self._note_waits(func, args, kwargs, tensors)
        plain_args, plain_kwargs = tree_map(self._on_the_cpu, (args, kwargs))
        out = func(*plain_args, **plain_kwargs)
        if target is not None and target != self.device:
            return out
        if func is aten.copy_.default:
            return args[0]
        out = tree_map_only(torch.Tensor, self._wrap, out)
        return return_and_correct_aliasing(func, args, kwargs, out) if func.namespace == "aten" and on_gpu else out

    def _on_the_cpu(self, value):
        if isinstance(value, OnGpu):
            return value.held
        if isinstance(value, torch.Tensor) and value.is_meta:
            raise RuntimeError("A Python list or number became a tensor on the device, which is a copy from the host.")
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def _wrap(self, values):
        if values.dtype == torch.float64 and not self.float64:
            raise TypeError("This device has no float64.")
        return OnGpu(values)

    def _note_waits(self, func, args, kwargs, tensors):
        target = kwargs.get("device")
        packet = func.overloadpacket
        on_host = [tensor for tensor in tensors if not isinstance(tensor, OnGpu)]
        if packet is aten._to_copy:
            crosses = target is not None and (target == self.device) == bool(on_host)
        elif packet is aten.copy_:
            crosses = bool(on_host)
        elif packet in INDEXING:
            masks = [index for index in args[1] if index is not None and index.dtype == torch.bool]
            crosses = bool(masks) or any(tensor.dim() for tensor in on_host)
        elif any(tensor.dim() for tensor in on_host) and target is None:
            raise RuntimeError(f"{func} got tensors on two devices.")
        else:
            crosses = packet in READS
        sized_by_values = func is aten.repeat_interleave.Tensor and kwargs.get("output_size") is None
        if crosses or sized_by_values:
            self._count.waits.append(f"{func.name()} at {_caller()}")


def _caller():
    frames = [frame for frame in traceback.extract_stack() if "torsor_pyg" in Path(frame.filename).parts]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "the backward pass"
