"""xLSTM (Beck et al., 2024): LSTMs with exponential gates, and with a matrix or a scalar memory."""

from chronax.models.xlstm.model import xLSTM as xLSTM
