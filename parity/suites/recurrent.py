"""What the suites of recurrent forecasters share."""

from typing import Any

import parity
from parity.suites.forecasters import Config, forecaster, windows

ENCODER: dict[str, Any] = {
    "encoder_n_layers": [1, 2, 3],
    "encoder_hidden_size": range(4, 7),
    "encoder_bias": [True, False],
    "encoder_dropout": [0.0, 0.3],
}
DECODER: dict[str, Any] = {
    "decoder_hidden_size": range(2, 6),
    "decoder_layers": [1, 2, 3],
    "decoder_activation": [None, "Tanh", "PReLU"],
}


def stepwise(name: str, **declaration: Any) -> "parity.Port":
    """Reads a window and then one more step from the carried state, as a forecast does. The state is compared too."""
    return forecaster(
        name, inputs=_window_and_step, call_reference=_maintain_state, call_port=_carry_state, **declaration
    )


def _window_and_step(c: Config) -> list[Any]:
    return windows(c) + windows({**c, "steps": 1})


def _maintain_state(model: Any, window: Any, step: Any) -> Any:
    h, model.h, model.maintain_state = model.h, 1, True
    try:
        return model(window), model(step), model.rnn_state
    finally:
        model.h, model.maintain_state, model.rnn_state = h, False, None


def _carry_state(model: Any, window: Any, step: Any) -> Any:
    first, carry = model.step(window)
    return first, *model.step(step, carry)
