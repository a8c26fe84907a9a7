"""A layer of PyTorch's made of two kernels: the snake activation, whose frequency is learnt."""

import torch

import hal

forward = hal.portable_kernel(
    "snake",
    "const real s = sin(a * x); y = x + s * s / a;",
    inputs=("x", "a"),
    outputs="y",
)
backward = hal.portable_kernel(
    "snake_backward",
    """
    const real s = sin(a * x), wave = sin(2 * a * x);
    grad_x = grad_y * (1 + wave);
    grad_a = grad_y * (x * wave - s * s / a) / a;
    """,
    inputs=("grad_y", "x", "a"),
    outputs=("grad_x", "grad_a"),
)
snake = hal.torch_operator("example::snake", forward, backward=backward)


class Snake(torch.nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.frequency = torch.nn.Parameter(torch.ones(features))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return snake(x, self.frequency)


def train(steps: int = 300) -> float:
    """Fits a wave, and gives the last loss."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1, 32), Snake(32), torch.nn.Linear(32, 1))
    optimizer, x = torch.optim.Adam(model.parameters(), 0.02), torch.linspace(-3, 3, 128)[:, None]
    for _ in range(steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), torch.sin(3 * x))
        loss.backward()
        optimizer.step()
    return loss.item()


if __name__ == "__main__":
    print(train())
