"""Writes pytorch.safetensors: PyTorch's weights for the layers of nn_test.go, inputs and outputs."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn


def main() -> None:
    torch.manual_seed(1)
    torch.set_default_dtype(torch.float64)
    layers = nn.ModuleDict(
        {
            "dense": nn.Linear(3, 2),
            "mlp": nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 2)),
            "conv": nn.Conv2d(2, 3, 3, stride=2, padding=1),
            "embedding": nn.Embedding(5, 3),
            "layer_norm": nn.LayerNorm(3),
            "batch_norm": nn.BatchNorm1d(3),
            "image_norm": nn.BatchNorm2d(2),
        }
    )
    for value in layers.state_dict().values():
        if value.is_floating_point():
            value.add_(0.3 * torch.randn_like(value))
    tensors = {name: value.clone() for name, value in layers.state_dict().items()}
    rows, others, images = torch.randn(4, 3), torch.randn(2, 3), torch.randn(2, 2, 5, 4)
    labels = torch.tensor([2, 0, 2, 1])
    tensors |= {"rows": rows, "others": others, "images": images}
    inputs = {"conv": images, "image_norm": images, "embedding": labels}
    for name, layer in layers.eval().items():
        tensors[f"output/{name}"] = layer(inputs.get(name, rows))
    for name in ("batch_norm", "image_norm"):
        layer = layers[name].train()
        tensors[f"training/{name}"] = layer(inputs.get(name, rows))
        for buffer_name, value in layer.named_buffers():
            tensors[f"training/{name}.{buffer_name}"] = value
    tensors["output/log_softmax"] = rows.log_softmax(1)
    tensors["output/cross_entropy"] = nn.functional.cross_entropy(rows, labels)
    tensors["output/squared_distances"] = torch.cdist(rows, others) ** 2
    tensors["output/cosine_distances"] = 1 - torch.cosine_similarity(rows[:, None], others[None], dim=2)
    contiguous = {name: value.detach().contiguous() for name, value in tensors.items()}
    save_file(contiguous, Path(__file__).with_name("pytorch.safetensors"))


if __name__ == "__main__":
    main()
