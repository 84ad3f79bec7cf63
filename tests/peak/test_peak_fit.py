"""What would fit: each prediction is checked by running it."""

import functools

import pytest
from support import MIB

torch = pytest.importorskip("torch")
from peak_support import at_rest, measured, peak_on, recorded  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(256), nn.Linear(256, 2048), nn.Linear(2048, 256)

    def forward(self, hidden):
        return hidden + self.down(nn.functional.gelu(self.up(self.norm(hidden))))


class Network(nn.Module):
    def __init__(self, checkpoints):
        super().__init__()
        self.blocks, self.checkpoints = nn.ModuleList(Block() for _ in range(6)), checkpoints

    def forward(self, hidden):
        for block in self.blocks:
            hidden = checkpoint(block, hidden, use_reentrant=False) if self.checkpoints else block(hidden)
        return hidden


def train(device, batch=24, checkpoints=False, mixed=False):
    model = Network(checkpoints).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, foreach=False)
    for _ in range(2):
        inputs = torch.randn(batch, 32, 256, device=device)
        with torch.autocast(device, torch.bfloat16, enabled=mixed):
            loss = model(inputs).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("mixed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_largest_batch_fits_and_a_quarter_more_does_not(device, mixed):
    room = (120 if mixed else 200) * MIB
    program = functools.partial(train, mixed=mixed)
    fit = peak_on(recorded(program, device, limit=at_rest(device) + room)[0], device)["fit"]
    assert fit["batch"] == 24
    assert measured(functools.partial(program, batch=fit["largest_batch"]), device)[0] <= room
    assert measured(functools.partial(program, batch=int(1.25 * fit["largest_batch"])), device)[0] > room


@pytest.mark.slow
def test_checkpointing_saves_what_is_said(device):
    fit = peak_on(recorded(train, device)[0], device)["fit"]
    real = measured(train, device)[0] - measured(functools.partial(train, checkpoints=True), device)[0]
    assert fit["block"] == "model.blocks[*]"
    assert fit["bytes_saved_by_checkpointing"] == pytest.approx(real, rel=0.1)
