"""A vocabulary that is split over the ranks of a process group.

Forward is one all-gather of a header and the row summaries. A collective hangs or aborts unless
every rank sends the same size, whatever is wrong with its arguments. So the size is the one that
the group agreed on last time, and each rank summarises for the place in the vocabulary that it had
last time. The headers show every rank whether that held; where it did not, they go round again.

On a GPU, the headers alone go that way, between the hosts. The summaries follow in a second
all-gather on the device, so no host waits for its GPU.
"""

import builtins
import itertools
import math
import weakref
import zlib
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch import distributed as dist

from samedice.torch._base import internals
from samedice.torch._base.tensors import apply, wide_dtype
from samedice.torch._loss import formulas, summary_ops
from samedice.torch._loss.call import UNKNOWN_TOTAL, Call, Operands, Request, Settings, check

_TARGETS_DIFFER = "target differs between the ranks; all must give the same one"
# A row travels as its summary and, from the rank that holds its target, the target's class weight.
_ROW_FIELDS = formulas.FIELDS + 1


class _Header(NamedTuple):
    columns: int = -1  # -1 if this rank refused its arguments
    rows: int = 0
    options: int = 0  # a checksum, like the next
    targets: int = 0
    first: int = -1  # with the next, the place that this rank assumed
    all_columns: int = -1
    failed: int = 0  # in that place


class _Agreement:
    """What a group's earlier calls settled."""

    def __init__(self) -> None:
        self.capacity = 0  # in rows; the same on every rank
        self.places: dict[int, tuple[int, int]] = {}  # by this rank's count of columns
        self.between_hosts: Any = None  # made for a group that cannot carry CPU tensors


_agreements: "weakref.WeakKeyDictionary[Any, _Agreement]" = weakref.WeakKeyDictionary()


def _carries(group: Any, device_type: str) -> bool:
    return f"{device_type}:" in dist.get_backend_config(group)


def _gather(group: Any, header: _Header, rows: Tensor | None) -> tuple[list[_Header], Tensor]:
    agreement = _agreements.setdefault(group, _Agreement())
    start, capacity = len(header), agreement.capacity
    message = torch.zeros(start + capacity * _ROW_FIELDS, dtype=torch.float64, device="cpu")
    message[:start] = torch.tensor(header, dtype=torch.float64, device="cpu")
    if rows is not None and header.rows <= capacity:
        message[start : start + rows.numel()] = rows.reshape(-1)
    messages = message.new_empty((group.size(), len(message)))
    if _carries(group, "cpu"):
        dist.all_gather(list(messages), message, group=group)
    else:
        if agreement.between_hosts is None:
            # Not new_group(), which the ranks outside this group would have to call too.
            store = dist.PrefixStore("samedice", group.get_group_store())
            agreement.between_hosts = dist.ProcessGroupGloo(store, group.rank(), group.size())
        agreement.between_hosts.allgather([list(messages)], [message]).wait()
    return [_Header(*fields) for fields in messages[:, :start].long().tolist()], messages[:, start:]


def _gather_on_gpu(group: Any, rows: Tensor, target: Tensor) -> Tensor:
    """Return every rank's rows."""
    if not target.is_floating_point():
        rows = torch.cat((rows, target.unsqueeze(-1).to(rows.dtype)), -1)
    parts = rows.new_empty((group.size(), *rows.shape))
    dist.all_gather(list(parts), rows.contiguous(), group=group)
    targets = parts[..., _ROW_FIELDS:]
    internals.assert_on_device((targets == targets[0]).all(), _TARGETS_DIFFER)
    return parts[..., :_ROW_FIELDS]


def _raise_everywhere(group: Any, error: Exception | None) -> NoReturn:
    reports: list[Any] = [None] * group.size()
    mine = None if error is None else (type(error).__name__, str(error))
    dist.all_gather_object(reports, mine, group=group)
    if error is not None:
        raise error
    rank, (name, message) = next((rank, each) for rank, each in enumerate(reports) if each)
    known = name in ("IndexError", "TypeError", "ValueError")
    raise (getattr(builtins, name) if known else RuntimeError)(f"on rank {rank}: {message}")


def check_everywhere(request: Request, group: Any) -> Call:
    """Check a call. If that raises, so does the `row_results` that the other ranks go on to."""
    if not (dist.is_available() and isinstance(group, dist.ProcessGroup)):
        raise TypeError(f"group is {group!r}; it must be a process group that this rank is in")
    try:
        call = check(request)
        check_differentiable(call.operands)
        return call
    except Exception as error:
        refusal = error
    _gather(group, _Header(), None)
    _raise_everywhere(group, refusal)


def check_differentiable(operands: Operands) -> None:
    """Refuse the derivatives that only stored, whole rows of logits can give."""
    for name, tensor in (("target", operands.target), ("weight", operands.weight)):
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} requires a gradient; with a split vocabulary it must not")
    if internals.is_transformed():
        raise ValueError("a split vocabulary does not work under torch.func or forward mode")


def _own_header(operands: Operands, settings: Settings, on_gpu: bool) -> _Header:
    input, linear_weight, _, target, weight = operands
    soft = target.is_floating_point()
    shared: tuple[Any, ...] = (settings[:7], settings.total, input.shape[:-1], soft, weight is None)
    shared += (on_gpu,)
    if linear_weight is not None:  # what decides the all-reduce in backward
        needs_grad = input.requires_grad and torch.is_grad_enabled()
        shared += (input.shape[-1], wide_dtype(settings.product_dtype), needs_grad)
    targets = 0 if soft or on_gpu else zlib.crc32(target.cpu().numpy().tobytes())
    rows = math.prod(input.shape[:-1])
    return _Header(operands.columns(), rows, zlib.crc32(repr(shared).encode()), targets)


def _placed(
    operands: Operands, settings: Settings, first: int, all_columns: int
) -> tuple[Operands, Settings]:
    """Fit the arguments to this rank's place in the vocabulary."""
    total = all_columns if settings.total == UNKNOWN_TOTAL else settings.total
    if total > all_columns:
        raise ValueError(
            f"num_classes is {total}; it must be at most {all_columns}, all the slices"
        )
    weight, columns = operands.weight, operands.columns()
    if weight is not None:
        if len(weight) not in (total, all_columns, columns):
            raise ValueError(
                f"weight has shape [{len(weight)}]; it must have shape [{total}], or [{columns}] "
                "for this rank's classes alone"
            )
        if len(weight) not in (total, all_columns):
            weight = torch.nn.functional.pad(weight, (first, all_columns - first - columns))
        weight = weight[:total]
    return operands._replace(weight=weight), settings._replace(first=first, total=total)


def _own_rows(operands: Operands, settings: Settings) -> Tensor:
    with torch.no_grad():
        summaries = summary_ops.row_results(*operands, *settings)[1]
    target, weights = operands.target, torch.zeros_like(summaries[..., 0])
    if operands.weight is not None and not target.is_floating_point():
        here = (target >= settings.first) & (target < settings.first + operands.columns())
        found = formulas.target_weights(target, operands.weight, settings, weights.dtype)
        weights = torch.where(here, found, 0)
    return torch.cat((summaries, weights.unsqueeze(-1)), -1)


def _exchange(
    operands: Operands, settings: Settings, group: Any
) -> tuple[Operands, Settings, Tensor]:
    """Return the arguments fitted to this rank's place, and every rank's rows."""
    agreement = _agreements.setdefault(group, _Agreement())
    on_gpu = operands.input.is_cuda and _carries(group, "cuda")
    header = _own_header(operands, settings, on_gpu)
    place = agreement.places.get(header.columns)
    placed, rows, error = (operands, settings), None, None
    while True:
        if place is not None and rows is None and error is None:
            header = header._replace(first=place[0], all_columns=place[1])
            try:
                placed = _placed(operands, settings, *place)
                rows = _own_rows(*placed)
            except Exception as raised:
                error = raised
        sent = header._replace(failed=error is not None)
        headers, messages = _gather(group, sent, None if on_gpu else rows)
        if any(each.columns < 0 for each in headers):
            _raise_everywhere(group, None)
        if any(each.options != header.options for each in headers):
            raise ValueError(
                f"the ranks' arguments differ (they have {[each.rows for each in headers]} rows); "
                "all must give the same rows and options, and agree on input.requires_grad"
            )
        arrived = header.rows <= agreement.capacity
        if not (on_gpu or header.rows <= agreement.capacity <= 2 * header.rows):
            agreement.capacity = header.rows
        *firsts, all_columns = itertools.accumulate((each.columns for each in headers), initial=0)
        places = [(first, all_columns) for first in firsts]
        if places == [(each.first, each.all_columns) for each in headers]:
            if any(each.failed for each in headers):
                _raise_everywhere(group, error)
            if any(each.targets != header.targets for each in headers):
                raise ValueError(_TARGETS_DIFFER)
            if on_gpu and rows is not None:
                return *placed, _gather_on_gpu(group, rows, operands.target)
            if arrived:
                shape = (len(headers), *operands.input.shape[:-1], _ROW_FIELDS)
                parts = messages[:, : header.rows * _ROW_FIELDS].reshape(shape)
                return *placed, parts.to(operands.input.device)
        if place != places[group.rank()]:
            place = agreement.places[header.columns] = places[group.rank()]
            rows = error = None


def row_results(
    operands: Operands, settings: Settings, group: Any, overwrite: bool = False
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return the results and summaries of whole rows, and class weights that cover the targets."""
    placed, settings, parts = _exchange(operands, settings, group)
    weight, target = placed.weight, placed.target
    if weight is not None and not target.is_floating_point():
        # Rows without a class write to a spare place: leaving them out would wait for a GPU.
        total = settings.total
        has_class = (target != settings.ignore_index) & (target >= 0) & (target < total)
        places = torch.where(has_class, target, total).reshape(-1)
        found = parts[..., -1].sum(0).reshape(-1).to(weight.dtype)
        weight = torch.nn.functional.pad(weight, (0, 1)).index_put((places,), found)[:total]
    summaries = formulas.merge(parts[..., :-1], settings).contiguous()
    tensors = *placed._replace(weight=weight), summaries
    return apply(summary_ops.FromSummaries, *tensors, settings, overwrite, group), summaries, weight
