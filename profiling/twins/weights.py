"""Copies Flax parameters into PyTorch layers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

KERNEL_AXES = {nn.Linear: (1, 0), nn.Conv1d: (2, 1, 0), nn.ConvTranspose1d: (0, 2, 1)}


def rms(audio: Tensor) -> Tensor:
    return (audio.square().mean((1, 2), keepdim=True) + 1e-20).sqrt()


def assign(parameter: Tensor, value: Any) -> None:
    parameter.data.copy_(torch.from_numpy(np.array(value)))


def copy_weights(module: nn.Module, params: Any) -> None:
    """Into a layer, or into the children of a module by name."""
    if type(module) in KERNEL_AXES:
        assign(module.weight, np.transpose(params["kernel"], KERNEL_AXES[type(module)]))
        assign(module.bias, params["bias"])
    elif isinstance(module, nn.GroupNorm | nn.BatchNorm1d):
        assign(module.weight, params["scale"])
        assign(module.bias, params["bias"])
    elif isinstance(module, nn.PReLU):
        assign(module.weight, params["slope"])
    else:
        for name, child in params.items():
            copy_weights(module.get_submodule(name), child)


def linear(params: Any) -> nn.Linear:
    layer = nn.Linear(*params["kernel"].shape)
    copy_weights(layer, params)
    return layer


def copy_lstm(module: nn.LSTM, suffix: str, params: Any) -> None:
    values = np.transpose(params["kernel"]), np.transpose(params["recurrent"]), *np.asarray(params["bias"])
    for name, value in zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), values, strict=True):
        assign(module.get_parameter(f"{name}_{suffix}"), value)
