"""Writes diabetes_regressor.onnx, a PyTorch export, so that the tests need no PyTorch.

The data is the diabetes study of Efron, Hastie, Johnstone and Tibshirani, as scikit-learn ships it.
"""

from pathlib import Path

import torch
from sklearn.datasets import load_diabetes

rows, progress = (torch.tensor(part).float() for part in load_diabetes(scaled=False, return_X_y=True))
torch.manual_seed(0)


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", rows.mean(0))
        self.register_buffer("deviation", rows.std(0))
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        self.layers = torch.nn.Sequential(linear(10, 16), relu(), linear(16, 8), relu(), linear(8, 1))

    def forward(self, x):
        return self.layers((x - self.mean) / self.deviation) * 77 + 152


model = Regressor()
optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=0.01)
for _ in range(200):
    optimiser.zero_grad()
    torch.mean(((model(rows)[:, 0] - progress) / 77) ** 2).backward()
    optimiser.step()
path = Path(__file__).with_name("diabetes_regressor.onnx")
torch.onnx.export(model, (rows[:1],), path, input_names=["x"], output_names=["progress"], dynamo=False)
