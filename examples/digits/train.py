"""Train the example network, and write digits.onnx, calibration.npz and test.npz beside this script.

Needs: pip install torch onnxscript scikit-learn
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HERE = Path(__file__).parent
CALIBRATION_SAMPLES = 500


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, 32), nn.ReLU()),
        nn.Linear(32, 10),
    )


def train(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(30):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()


def export(model: nn.Module, example: torch.Tensor) -> None:
    exported = torch.onnx.export(model, (example,), input_names=["image"], output_names=["scores"])
    proto = exported.model_proto
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    onnx.save(proto, HERE / "digits.onnx")


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = digits.images[:, None].astype(np.uint8)  # pixels from 0 to 16
    x, x_test, y, y_test = train_test_split(images, digits.target, test_size=0.25, random_state=0)
    model = network()
    train(model, torch.tensor(x).float(), torch.tensor(y))
    model = nn.Sequential(*model, nn.Softmax(1)).eval()
    export(model, torch.tensor(x[:1]).float())
    np.savez_compressed(HERE / "calibration.npz", x=x[:CALIBRATION_SAMPLES])
    np.savez_compressed(HERE / "test.npz", x=x_test, y=y_test)
    correct = model(torch.tensor(x_test).float()).argmax(1).numpy() == y_test
    print(f"top-1 on {len(correct)} held-out images: {correct.mean():.2%}")


if __name__ == "__main__":
    main()
