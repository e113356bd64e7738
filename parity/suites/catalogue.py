"""neuralforecast's models, by name, so that listing them needs no neuralforecast."""

import difflib

MODELS = (
    *("Autoformer", "BiTCN", "DeepAR", "DeepNPTS", "DilatedRNN", "DLinear", "FEDformer", "GRU", "HINT", "Informer"),
    *("iTransformer", "KAN", "LSTM", "MLP", "MLPMultivariate", "NBEATS", "NBEATSx", "NHITS", "NLinear", "PatchTST"),
    *("RMoK", "RNN", "SOFTS", "SOFTSSharp", "StemGNN", "TCN", "TFT", "TiDE", "TimeLLM", "TimeMixer", "TimesNet"),
    *("TimeXer", "TSMixer", "TSMixerx", "VanillaTransformer", "XLinear", "xLSTM"),
)
NOT_NETWORKS = {"HINT": "it reconciles the forecasts of another model, and has no network of its own"}


def model_named(name: str) -> str:
    """neuralforecast's spelling of `name`, which may be in any case."""
    spellings = {model.lower(): model for model in MODELS}
    if name.lower() not in spellings:
        near = [spellings[match] for match in difflib.get_close_matches(name.lower(), spellings, n=3)]
        advice = f"Did you mean {' or '.join(near)}?" if near else "`parity list` shows them all."
        raise ValueError(f"neuralforecast has no model {name!r}. {advice}")
    return spellings[name.lower()]
