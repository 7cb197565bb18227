"""A small problem for the trainers, and the losses that one process gets on all ranks' data."""

import torch

RANKS, STEPS, SAVED_STEP, ROWS = 2, 8, 4, 6


def make_model():
    torch.manual_seed(2)
    layers = [torch.nn.Linear(17, 301), torch.nn.Tanh(), torch.nn.Linear(301, 53), torch.nn.Tanh()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(53, 3))


def make_optimizer(model):
    # Unlike Adam, SGD shows a gradient of the wrong scale. Its momentum must survive a resume.
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.8)


def batch(step, rank):
    return torch.randn(ROWS, 17, generator=torch.Generator().manual_seed(step * RANKS + rank))


def loss_of(model, inputs):
    return (model(inputs) - inputs[:, :3] - 1).square().mean()


def losses_in_one_process():
    """Gives each rank's loss at each step."""
    model = make_model()
    optimizer = make_optimizer(model)
    history = []
    for step in range(STEPS):
        losses = torch.stack([loss_of(model, batch(step, rank)) for rank in range(RANKS)])
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
        history.append(losses.detach())
    return torch.stack(history).T.tolist()
