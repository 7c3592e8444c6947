"""Tells whether padding changes a module's results, which would then depend on a sample's neighbours in its step."""

import warnings

import torch
from torch import nn

from tutti.module_state import Tensors, holding, named_outputs, single_precision, state_of
from tutti.streams import Stream

MORE_ROWS = 3


def _padded_further(tensor: torch.Tensor, stream: Stream) -> torch.Tensor:
    fill = stream.keys.get("fill")
    more = tensor.new_zeros(len(tensor), MORE_ROWS, *tensor.shape[2:])
    if str(fill).lower() == "positions":
        more += torch.arange(MORE_ROWS) + tensor.shape[1]
    else:
        more.fill_(fill if isinstance(fill, int | float) else stream.keys.get("pad", 0))
    return torch.cat([tensor, more], 1)


def _differ(short: torch.Tensor, long: torch.Tensor) -> bool:
    shared = tuple(slice(min(sizes)) for sizes in zip(short.shape, long.shape, strict=True))
    short, long = (
        short[shared].float().nan_to_num().clamp(-1e6, 1e6),
        long[shared].float().nan_to_num().clamp(-1e6, 1e6),
    )
    return bool((short - long).norm() > 1e-3 * short.norm())


def warn_of_leaks(module: nn.Module, example: Tensors, ragged: list[Stream]) -> None:
    """`ragged` are the inputs whose samples differ in length."""
    if not ragged or any(weight.is_meta for weight in module.parameters()):
        return
    example = {name: single_precision(tensor) for name, tensor in example.items()}
    longer = example | {stream.name: _padded_further(example[stream.name], stream) for stream in ragged}
    with holding(module, state_of(module)), torch.random.fork_rng(devices=[]), torch.enable_grad():
        module.eval()
        try:
            first, again, padded = (
                named_outputs(module(**{name: tensor.clone() for name, tensor in inputs.items()}))
                for inputs in (example, example, longer)
            )
        except Exception:  # it takes no longer samples
            return
    for name, output in first.items():
        if _differ(output, padded[name]) and not _differ(output, again[name]):
            warnings.warn(
                f'padding "{ragged[0].name}" further changes the output "{name}", so the module learns from padding; '
                f'have forward take a mask, from a stream with fill "mask" and like "{ragged[0].name}"',
                stacklevel=4,
            )
            return
