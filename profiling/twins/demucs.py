"""The `demucs` package's own network, with our weights."""

from typing import Any

import torch.nn.functional as F
from demucs.demucs import Demucs
from torch import Tensor, nn

from profiling.twins.weights import copy_lstm, copy_weights


class DemucsPackage(nn.Module):
    def __init__(self, network: Any, variables: Any) -> None:
        super().__init__()
        params = variables["network"]["params"]
        sizes = {"channels": network.width, "depth": network.depth, "lstm_layers": network.lstm_layers}
        self.model = Demucs(list(network.sources), network.channels, dconv_mode=0, norm_starts=99, gelu=False, **sizes)
        for i in range(network.depth):
            encoder, decoder = self.model.encoder[i], self.model.decoder[-1 - i]
            copy_weights(encoder[0], params[f"encoder{i}"]["down"])
            copy_weights(encoder[3], params[f"encoder{i}"]["gate"])
            copy_weights(decoder[0], params[f"decoder{i}"]["gate"])
            copy_weights(decoder[3], params[f"decoder{i}"]["up"])
        for i in range(network.lstm_layers):
            copy_lstm(self.model.lstm.lstm, f"l{i}", params[f"forward{i}"])
            copy_lstm(self.model.lstm.lstm, f"l{i}_reverse", params[f"backward{i}"])
        copy_weights(self.model.lstm.linear, params["merge"])

    def loss(self, sources: Tensor) -> Tensor:
        return F.l1_loss(self.model(sources.sum(1)), sources)

    def separate(self, mixture: Tensor) -> Tensor:
        return self.model(mixture)[:, :-1]
