"""The module. It maps tokens and a state to logits and a new state, and knows nothing of Stoker."""

from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

LayerState: TypeAlias = tuple[Tensor, Tensor]
State: TypeAlias = list[LayerState]


@dataclass(frozen=True)
class Config:
    vocabulary: int
    context: int = 2048
    width: int = 64
    layers: str = "MAM"
    """M for a Mamba layer and A for attention. Experts follow each."""
    heads: int = 4
    state_size: int = 8
    convolution: int = 4
    experts: int = 4
    active_experts: int = 2


class Mamba(nn.Module):
    """Its state is the convolution's last inputs and the recurrence's memory."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        inner = 2 * config.width
        self.expand = nn.Linear(config.width, 2 * inner, bias=False)
        self.convolve = nn.Conv1d(inner, inner, config.convolution, groups=inner)
        self.select = nn.Linear(inner, 2 * config.state_size, bias=False)
        self.interval = nn.Linear(inner, inner)
        self.log_rate = nn.Parameter(torch.linspace(-4, 1, config.state_size).repeat(inner, 1))
        self.skip = nn.Parameter(torch.ones(inner))
        self.contract = nn.Linear(inner, config.width, bias=False)

    def forward(self, hidden: Tensor, state: LayerState | None) -> tuple[Tensor, LayerState]:
        inputs, gate = self.expand(hidden).chunk(2, -1)
        recent, memory = state or self._empty_state(inputs)
        window = torch.cat([recent, inputs], 1)
        outputs, memory = self._scan(functional.silu(self.convolve(window.mT).mT), memory)
        # Without the copy, the state would keep the whole window alive.
        recent = window[:, inputs.shape[1] :].clone()
        return self.contract(outputs * functional.silu(gate)), (recent, memory)

    def _scan(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        write, read = self.select(inputs).chunk(2, -1)
        interval = functional.softplus(self.interval(inputs))
        kept = torch.exp(-interval[..., None] * self.log_rate.exp())
        added = (interval * inputs)[..., None] * write[:, :, None]
        memories = []
        for keep, add in zip(kept.unbind(1), added.unbind(1), strict=True):
            memory = keep * memory + add
            memories.append(memory)
        outputs = (torch.stack(memories, 1) * read[:, :, None]).sum(-1)
        return outputs + self.skip * inputs, memory

    def _empty_state(self, inputs: Tensor) -> LayerState:
        batch, _, inner = inputs.shape
        recent = inputs.new_zeros(batch, self.convolve.kernel_size[0] - 1, inner)
        return recent, inputs.new_zeros(batch, *self.log_rate.shape)


class Attention(nn.Module):
    """Its state is every key and value. It needs no positions: the Mamba layers give the order."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.expand = nn.Linear(config.width, 3 * config.width, bias=False)
        self.contract = nn.Linear(config.width, config.width, bias=False)

    def forward(self, hidden: Tensor, state: LayerState | None) -> tuple[Tensor, LayerState]:
        split = self.expand(hidden).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = split.permute(2, 0, 3, 1, 4)
        if state:
            keys, values = torch.cat([state[0], keys], 2), torch.cat([state[1], values], 2)
        new, total = queries.shape[2], keys.shape[2]
        # `is_causal` would line the new tokens up with the first keys, not the last.
        visible = hidden.new_ones(new, total, dtype=torch.bool).tril(total - new)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, visible)
        return self.contract(mixed.transpose(1, 2).flatten(2)), (keys, values)


class Experts(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.width
        self.active = config.active_experts
        self.router = nn.Linear(width, config.experts, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))
            for _ in range(config.experts)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.flatten(0, 1)
        weights, chosen = self.router(tokens).softmax(-1).topk(self.active)
        mixed = torch.zeros_like(tokens)
        for index, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == index)
            mixed.index_add_(0, rows, expert(tokens[rows]) * weights[rows, ranks, None])
        return mixed.view_as(hidden)


class Block(nn.Module):
    def __init__(self, config: Config, kind: str) -> None:
        super().__init__()
        self.mixer_norm = nn.RMSNorm(config.width)
        self.mixer = {"M": Mamba, "A": Attention}[kind](config)
        self.experts_norm = nn.RMSNorm(config.width)
        self.experts = Experts(config)

    def forward(self, hidden: Tensor, state: LayerState | None) -> tuple[Tensor, LayerState]:
        mixed, state = self.mixer(self.mixer_norm(hidden), state)
        hidden = hidden + mixed
        return hidden + self.experts(self.experts_norm(hidden)), state


class HybridModel(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embed = nn.Embedding(config.vocabulary, config.width)
        self.blocks = nn.ModuleList(Block(config, kind) for kind in config.layers)
        self.norm = nn.RMSNorm(config.width)
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)

    def forward(self, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """From (batch, tokens) to (batch, tokens, vocabulary)."""
        hidden, new_state = self.embed(tokens), []
        for index, block in enumerate(self.blocks):
            hidden, layer_state = block(hidden, state[index] if state else None)
            new_state.append(layer_state)
        return self.head(self.norm(hidden)), new_state
