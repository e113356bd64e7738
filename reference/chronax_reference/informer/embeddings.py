"""Embeddings of values, positions and time marks. Tensors are `[B, L, C]`."""

import math

import torch
from torch import Tensor, nn

STORED_POSITIONS = 5000
CALENDAR = (("month", 13), ("day", 32), ("weekday", 7), ("hour", 24), ("minute", 4))


def position_code(length: int, width: int) -> Tensor:
    """`[length, width]` in float64: sin(p / 10000^(2i/D)) in column 2i, and the cosine in column 2i + 1."""
    steps = torch.arange(length, dtype=torch.float64)
    columns = [(torch.cos if j % 2 else torch.sin)(steps / 10000 ** (j // 2 * 2 / width)) for j in range(width)]
    return torch.stack(columns, dim=1)


class PositionalEmbedding(nn.Module):
    """The first L rows of the position code, as `[1, L, D]`. Upstream's state dicts hold 5000 rows, so this does."""

    pe: Tensor

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.register_buffer("pe", position_code(STORED_POSITIONS, hidden_size)[None].to(torch.get_default_dtype()))

    def forward(self, x: Tensor) -> Tensor:
        return self.pe.narrow(1, 0, x.shape[1])


class TokenEmbedding(nn.Module):
    """A circular convolution of 3 taps."""

    def __init__(self, c_in: int, hidden_size: int, *, use_bias: bool = False) -> None:
        super().__init__()
        self.tokenConv = nn.Conv1d(c_in, hidden_size, 3, padding=1, padding_mode="circular", bias=use_bias)
        nn.init.normal_(self.tokenConv.weight, std=math.sqrt(2 / (3 * c_in)))

    def forward(self, x: Tensor) -> Tensor:
        return self.tokenConv(x.mT).mT


class TimeFeatureEmbedding(nn.Module):
    """A linear map of real marks."""

    def __init__(self, input_size: int, hidden_size: int, *, use_bias: bool = False) -> None:
        super().__init__()
        self.embed = nn.Linear(input_size, hidden_size, bias=use_bias)

    def forward(self, marks: Tensor) -> Tensor:
        return self.embed(marks)


class FrozenTable(nn.Module):
    """A table that holds the position code, rounded to float32."""

    def __init__(self, rows: int, hidden_size: int) -> None:
        super().__init__()
        rounded = position_code(rows, hidden_size).to(torch.float32).to(torch.get_default_dtype())
        self.emb = nn.Embedding.from_pretrained(rounded, freeze=True)

    def forward(self, rows: Tensor) -> Tensor:
        return self.emb(rows)


class CalendarEmbedding(nn.ModuleDict):
    """The sum of one look-up for each of the first `fields` of `CALENDAR`."""

    def __init__(self, fields: int, hidden_size: int, *, learned: bool) -> None:
        table = nn.Embedding if learned else FrozenTable
        super().__init__({f"{name}_embed": table(rows, hidden_size) for name, rows in CALENDAR[:fields]})

    def forward(self, marks: Tensor) -> Tensor:
        columns = marks.long().unbind(-1)
        return torch.stack([table(column) for table, column in zip(self.values(), columns, strict=True)]).sum(0)


class DataEmbedding(nn.Module):
    """dropout(token + position + time)."""

    def __init__(
        self,
        *,
        c_in: int,
        exog_input_size: int,
        hidden_size: int,
        dropout: float,
        use_bias: bool = False,
        embed: str = "timeF",
    ) -> None:
        super().__init__()
        self.value_embedding = TokenEmbedding(c_in, hidden_size, use_bias=use_bias)
        self.position_embedding = PositionalEmbedding(hidden_size)
        self.temporal_embedding: nn.Module | None = None
        if embed != "timeF":
            learned = {"learned": True, "fixed": False}[embed]
            self.temporal_embedding = CalendarEmbedding(exog_input_size, hidden_size, learned=learned)
        elif exog_input_size:
            self.temporal_embedding = TimeFeatureEmbedding(exog_input_size, hidden_size, use_bias=use_bias)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, marks: Tensor | None) -> Tensor:
        tokens = self.value_embedding(x)
        total = tokens + self.position_embedding(tokens)
        return self.dropout(total if self.temporal_embedding is None else total + self.temporal_embedding(marks))
