"""The CUDA back end on torch's meta device, whose tensors have shapes but no values.

There, as on a GPU, a tensor can be left on the wrong device, and nothing can be read back unnoticed.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from eagles.raster.contract import Look, RowUpdate, Statistic

DEVICE = torch.device("meta")
aten = torch.ops.aten
ALLOCATIONS = {aten.empty, aten.empty_like, aten.new_empty}


@dataclass
class Record:
    operations: list = field(default_factory=list)  # torch's, that do work on the device
    gsplat_calls: list = field(default_factory=list)
    launches: list = field(default_factory=list)  # (Triton kernel, arguments)
    waits: list = field(default_factory=list)  # whatever would make the host wait for a GPU


class Literals(TorchFunctionMode):
    """Notes tensors made on the device from Python numbers, an upload that the dispatcher never sees."""

    def __init__(self, record):
        super().__init__()
        self.record = record

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor) and result.is_meta:
            self.record.waits.append("upload")
        return result


class Watch(TorchDispatchMode):
    """Fails where a GPU would, on mixed devices, and keeps a record."""

    def __init__(self):
        super().__init__()
        self.record = Record()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options, name = options or {}, operation.overloadpacket.__name__
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        if operation is aten._to_copy.default and options.get("device") not in (None, tensors[0].device):
            self.record.operations.append("upload" if tensors[0].is_cpu else "download")
            if not (tensors[0].is_cpu and options.get("non_blocking")):
                self.record.waits.append(self.record.operations[-1])
            return torch.zeros(
                tensors[0].shape, dtype=options.get("dtype") or tensors[0].dtype, device=options["device"]
            )

        if any(each.is_meta for each in tensors):
            assert all(each.is_meta or each.dim() == 0 for each in tensors), f"{name} mixes devices"
        result = operation(*arguments, **options)  # fails if it needs values, as item() and masks do
        on_device = any(getattr(each, "is_meta", False) for each in tree_leaves(result))
        if on_device and not operation.is_view and operation.overloadpacket not in ALLOCATIONS:
            self.record.operations.append(name)
        return result

    def expect_on_device(self, arguments):
        for each in arguments:
            assert not isinstance(each, torch.Tensor) or (each.is_meta and each.is_contiguous())

    def extension(self):
        """A `gsplat.csrc` that gives results of the right shapes."""

        def like(*tensors):
            return tuple(None if each is None else torch.empty_like(each) for each in tensors)

        def new(*shape, dtype=torch.float32):
            return torch.empty(shape, dtype=dtype, device=DEVICE)

        def project(means, *_):
            count = len(means)
            return new(1, count, 2, dtype=torch.int32), *(new(1, count, *row) for row in [(2,), (), (3,), ()])

        def intersect(*_):
            self.record.waits.append("intersect_tile")  # it reads back how many there are
            return None, new(99, dtype=torch.int64), new(99, dtype=torch.int32)

        def blend(centres, conics, colours, opacities, backgrounds, masks, width, height, *_):
            return (
                new(1, height, width, 4),
                new(1, height, width, 1),
                new(1, height, width, dtype=torch.int32),
            )

        def recorded(name, function):
            def call(*arguments):
                self.expect_on_device(arguments)
                self.record.gsplat_calls.append(name)
                return function(*arguments)

            return call

        functions = {
            "projection_ewa_3dgs_fused_fwd": project,
            "projection_ewa_3dgs_fused_bwd": lambda *inputs: like(*inputs[:5]),
            "spherical_harmonics_fwd": lambda degree, directions, *_: torch.empty_like(directions),
            "spherical_harmonics_bwd": lambda count, degree, directions, harmonics, *_: like(
                harmonics, directions
            ),
            "intersect_tile": intersect,
            "intersect_offset": lambda keys, images, across, down: new(
                images, down, across, dtype=torch.int32
            ),
            "rasterize_to_pixels_3dgs_fwd": blend,
            "rasterize_to_pixels_3dgs_bwd": lambda *inputs: like(inputs[0], *inputs[:4]),
        }
        calls = {name: recorded(name, function) for name, function in functions.items()}
        return SimpleNamespace(CameraModelType=0, PINHOLE=0, **calls)

    @contextmanager
    def recording(self, fused):
        """Starts a new record. Triton's kernels are noted instead of run."""

        def launch(kernel, programs, *arguments):
            self.expect_on_device(arguments)
            self.record.launches.append((kernel, arguments))

        self.record = Record()
        with ExitStack() as stack:
            for name in ["activation", "loss", "rows", "statistics"] if fused else []:
                stack.enter_context(
                    mock.patch.object(import_module(f"eagles.raster.cuda.fused.{name}"), "launch", launch)
                )
            with self, Literals(self.record):
                yield self.record


def training_step(backend, model, camera, target_type=torch.uint8):
    """Draws, scores and descends, with all but the camera on the meta device."""
    count, width = model.latents.shape
    shapes = (count, width), (count, width), (width,), (width,), (count, len(Statistic))
    *adam, statistics = (torch.empty(shape, device=DEVICE) for shape in shapes)
    target = torch.empty(camera.height, camera.width, 3, dtype=target_type, device=DEVICE)
    drawing = backend.draw(model, camera, Look(background=(0.1, 0.2, 0.3)))
    loss, d_image = backend.photometric_loss(drawing.image, target, 0.2)
    drawing.descend(d_image, RowUpdate(*adam, every_row=False), statistics)
    return loss
