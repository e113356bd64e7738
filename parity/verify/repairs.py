"""Where neuralforecast's arithmetic after the network is wrong, chronax differs on purpose.

Each repair edits a loaded `NeuralForecast` of one model so that it is right, and is written without chronax's code.
"""

import re
from typing import Any

import numpy as np

_LOCATION, _SPREAD = re.compile(r"-(loc|mu|lambda)(-\d+)?"), re.compile(r"-(scale|std)(-\d+)?")


def has_data_units(suffix: str, parameters: list[str]) -> bool:
    """Whether the column `suffix` scales with the data, as degrees of freedom and probabilities do not."""
    return suffix not in parameters or bool(_LOCATION.fullmatch(suffix) or _SPREAD.fullmatch(suffix))


def repair(forecaster: Any) -> list[str]:
    """Makes each repair that applies, and returns what was wrong, where it shows in the model's usual columns."""
    (model,), reasons = forecaster.models, []
    if model.RECURRENT and not model.loss.is_distribution_output and model.loss.outputsize_multiplier > 1:
        _keep_quantiles(model)
        reasons.append("neuralforecast writes the average of a recurrent model's quantiles in every column.")
    if model.loss.is_distribution_output and forecaster.local_scaler_type:
        _invert_parameters_by_kind(forecaster, model.loss)
        if model.loss.return_params:
            reasons.append("neuralforecast inverts the local scaler on each parameter as if it were a value.")
    return reasons


def _keep_quantiles(model: Any) -> None:
    read, step, outputs = model.loss.domain_map, model._predict_step_recurrent_single, []

    def recorded(output: Any) -> Any:
        outputs.append(read(output))
        return outputs[-1]

    def unaveraged(**arguments: Any) -> tuple[Any, Any]:
        _, fed_back = step(**arguments)
        return model._inv_normalization(outputs.pop(), arguments["y_idx"])[:, 0], fed_back

    model.loss.domain_map, model._predict_step_recurrent_single = recorded, unaveraged


def _invert_parameters_by_kind(forecaster: Any, loss: Any) -> None:
    invert, is_affine = forecaster._scalers_target_inverse_transform, forecaster.local_scaler_type != "boxcox"

    def by_kind(data: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        inverted = invert(data.copy(), bounds)
        scales = forecaster.scalers_[forecaster.target_col].stats_[:, 1].repeat(np.diff(bounds))
        for column, suffix in enumerate(loss.output_names):
            if is_affine and _SPREAD.fullmatch(suffix):
                inverted[:, column] = data[:, column] * scales
            elif suffix in loss.param_names and not (is_affine and _LOCATION.fullmatch(suffix)):
                inverted[:, column] = data[:, column]
        return inverted

    forecaster._scalers_target_inverse_transform = by_kind
