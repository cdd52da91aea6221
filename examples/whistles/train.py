"""Train the example network, and write whistles.onnx beside this script.

Needs: pip install torch onnxscript
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sounds import CLASSES, clips
from torch import nn

BANDS = 24


class LogMel(nn.Module):
    """From 16-bit samples. It is exported with the network, so the firmware runs what training ran."""

    def __init__(self) -> None:
        super().__init__()
        edges = 700 * np.expm1(np.linspace(np.log1p(400 / 700), np.log1p(3600 / 700), BANDS + 2))
        bank = [np.interp(np.arange(129) * 31.25, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)]
        self.bank, self.taper = torch.tensor(np.float32(bank)), torch.hann_window(256)

    def forward(self, sound: torch.Tensor) -> torch.Tensor:
        parts = torch.stft(sound / 32768, 256, 128, window=self.taper, center=False, return_complex=False)
        return (torch.log(self.bank @ (parts**2).sum(-1) + 1e-6) + 4) / 4


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv1d(BANDS, 24, 5), nn.ReLU()),
        *(nn.Conv1d(24, 24, 5, dilation=2), nn.ReLU()),
        *(nn.Conv1d(24, 24, 5, dilation=4), nn.ReLU()),
        *(nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(24, len(CLASSES))),
    )


def train(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(15):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()


def export(model: nn.Module, example: torch.Tensor) -> None:
    exported = torch.onnx.export(model, (example,), input_names=["sound"], output_names=["scores"])
    proto = exported.model_proto
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    onnx.save(proto, Path(__file__).parent / "whistles.onnx")


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    x, y = map(torch.tensor, clips(7000, seed=0))
    front, model = LogMel(), network()
    train(model, torch.cat([front(part.float()) for part in x[:6000].split(500)]), y[:6000])
    model = nn.Sequential(front, model, nn.Softmax(1)).eval()
    export(model, x[:1].float())
    correct = model(x[6000:].float()).argmax(1) == y[6000:]
    print(f"top-1 on {len(correct)} held-out windows: {correct.float().mean():.2%}")


if __name__ == "__main__":
    main()
