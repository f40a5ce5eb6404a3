"""DTensor arguments: turns a sharded class axis into a split vocabulary.

Imported only when a DTensor is seen, since `torch.distributed.tensor` is slow to load.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from samedice.torch._loss.call import Operands, Request, Settings
from samedice.torch._loss.targets import check_targets


def replicated(tensor: Tensor, mesh: DeviceMesh) -> DTensor:
    """Return a DTensor as it is, and a plain tensor as one that every rank has."""
    if isinstance(tensor, DTensor):
        return tensor
    return DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim)


def _whole(tensor: Any) -> Any:
    """Gather a DTensor, and leave all else."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _data_parallel_parameter(tensor: Any) -> Any:
    """Gather a parameter for each rank's own rows. Its gradient is their mean, as in FSDP."""
    if not isinstance(tensor, DTensor):
        return tensor
    mesh = tensor.device_mesh
    gathered = tensor.full_tensor(grad_placements=[Partial()] * mesh.ndim)
    if gathered.requires_grad:
        gathered.register_hook(lambda grad: None if grad is None else grad / mesh.size())
    return gathered


def gathered(request: Request) -> Request:
    """Gather the arguments that every rank needs whole."""
    target, head = request.target, request.head
    sharded = isinstance(request.input, DTensor)
    if head is not None and not sharded:
        head = _data_parallel_parameter(head[0]), _data_parallel_parameter(head[1])
    if not (sharded and isinstance(target, Tensor) and target.is_floating_point()):
        target = _whole(target)
    weight, divisor = _whole(request.weight), _whole(request.divisor)
    return request._replace(target=target, head=head, weight=weight, divisor=divisor)


def _sharded_axis(tensor: Any, mesh_axis: int) -> int | None:
    if not isinstance(tensor, DTensor):
        return None
    placement = tensor.placements[mesh_axis]
    return placement.dim % tensor.dim() if type(placement) is Shard else None


class Layout:
    """Which axis of the mesh splits the classes, and which ones share out the rows."""

    def __init__(self, request: Request) -> None:
        input, linear_weight = request.input, request.head and request.head[0]
        self.mesh = input.device_mesh
        if isinstance(linear_weight, DTensor) and linear_weight.device_mesh != self.mesh:
            raise ValueError(
                f"linear_weight is on {linear_weight.device_mesh}; it must be on the input's, "
                f"{self.mesh}"
            )
        holder, axis = (
            (input, request.class_axis()) if linear_weight is None else (linear_weight, 0)
        )
        splitting = [k for k in range(self.mesh.ndim) if _sharded_axis(holder, k) == axis]
        self._splitting = splitting[-1] if splitting else None
        self.group = self.mesh.get_group(splitting[-1]) if splitting else None

    def _placements(self, others: Sequence[Placement], splitting: Placement) -> list[Placement]:
        return [splitting if k == self._splitting else each for k, each in enumerate(others)]

    def _local(self, tensor: Tensor, placements: list[Placement], **options: Any) -> Tensor:
        return replicated(tensor, self.mesh).redistribute(placements=placements).to_local(**options)

    def row_results(
        self,
        operands: Operands,
        settings: Settings,
        evaluate: Callable[[Operands, Settings], tuple[Any, ...]],
    ) -> tuple[Tensor, Tensor]:
        """Return the results and summaries of every row, from those of this rank's shards."""
        input, linear_weight, linear_bias, target, weight = operands
        last = input.dim() - 1
        axes = [_sharded_axis(input, k) for k in range(self.mesh.ndim)]
        kept = [Replicate() if axis is None or axis == last else Shard(axis) for axis in axes]
        rows = self._placements(kept, Replicate())
        by_class = self._placements(rows, Shard(last))
        if any(each.is_shard() for each in rows):  # else other groups would wait for this one
            check_targets(target, settings.total, settings.ignore_index)

        def parameter(tensor: Tensor | None) -> Tensor | None:
            placements = self._placements([Replicate()] * len(rows), Shard(0))
            summed = [Partial() if each.is_shard() else each for each in rows]
            grad = self._placements(summed, Shard(0))
            return None if tensor is None else self._local(tensor, placements, grad_placements=grad)

        local = Operands(
            self._local(input, by_class if linear_weight is None else rows),
            parameter(linear_weight),
            parameter(linear_bias),
            self._local(target, by_class if target.is_floating_point() else rows),
            weight,
        )
        results, summaries = evaluate(local, settings)[:2]

        def joined(tensor: Tensor) -> Tensor:
            shape = input.shape[:-1] + tensor.shape[-1:]
            stride = tensor.new_empty(shape, device="meta").stride()
            shards = DTensor.from_local(
                tensor.contiguous(), self.mesh, rows, shape=shape, stride=stride
            )
            return shards.full_tensor()

        return joined(results.movedim(0, -1)).movedim(-1, 0), joined(summaries)
