"""The dilated recurrent network (Chang et al., 2017)."""

from chronax.models.dilatedrnn.model import DilatedRNN as DilatedRNN
