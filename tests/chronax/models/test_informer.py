"""What the Informer promises beyond parity."""

import inspect
import pickle

import jax
import numpy as np
import pytest
from flax import nnx

from chronax.models import Informer
from chronax.models.informer import Seq2SeqInformer, decoder_input, from_upstream
from chronax_reference.neuralforecast import model_class

WORKED_EXAMPLE = (
    {"enc_in": 6, "dec_in": 6, "c_out": 6, "pred_len": 7, "d_model": 8, "n_heads": 4, "d_ff": 24, "e_layers": 2}
    | {"d_layers": 1, "factor": 1, "distil": True, "embed": "timeF", "freq": "h", "dropout": 0.1, "activation": "gelu"}
    | {"task_name": "short_term_forecast", "model": "informer", "attn": "prob", "mix": True}
)
SMALL = {"hidden_size": 4, "n_head": 2, "conv_hidden_size": 4, "factor": 1}
KEY = jax.random.key(0)


def abstract(upstream="tfb", **changes):
    return nnx.eval_shape(lambda: from_upstream(upstream, WORKED_EXAMPLE | changes, rngs=nnx.Rngs(0)))


def arguments(length=10, decoder_length=12, variables=6):
    shapes = (length, variables), (length, 4), (decoder_length, 6), (decoder_length, 4)
    return [np.zeros((3, *shape), np.float32) for shape in shapes]


@pytest.mark.parametrize(("upstream", "convolved", "distilled"), [("tfb", 12, 6), ("informer2020", 10, 5)])
def test_the_worked_example(upstream, convolved, distilled):
    x_enc, x_mark_enc, _, x_mark_dec = arguments()
    x_dec = decoder_input(x_enc, 5, 7)

    def run(model):
        embedded = model.enc_embedding(x_enc, x_mark_enc, True)
        forecast = model(x_enc, x_mark_enc, x_dec, x_mark_dec, sample_key=KEY, deterministic=True)
        return model.encoder.conv_layers[0].downConv(embedded), forecast

    model = abstract(upstream)
    assert x_dec.shape == (3, 12, 6)
    assert [x.shape for x in nnx.eval_shape(run, model)] == [(3, convolved, 8), (3, 7, 6)]
    encode = jax.make_jaxpr(lambda encoder, x: encoder(x, sample_key=KEY, deterministic=True))
    encoded = encode(model.encoder, np.zeros((3, 10, 8), np.float32))
    assert encoded.out_avals[0].shape == (3, distilled, 8)
    assert [equation.params["k"] for equation in encoded.eqns if equation.primitive is jax.lax.top_k_p] == [3, 2]


@pytest.mark.parametrize(("label_len", "expected"), [(0, [0, 0]), (2, [2, 3, 0, 0]), (3, [1, 2, 3, 0, 0])])
def test_the_decoder_input_is_the_end_of_the_history_and_zeros(label_len, expected):
    assert decoder_input(np.float32([[[1], [2], [3]]]), label_len, 2).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("label_len", "pred_len", "message"),
    [(11, 7, "label_len=11"), (-1, 7, "label_len=-1"), (5, 0, "pred_len must be at least 1, got 0")],
)
def test_a_decoder_input_that_cannot_be_built_is_refused(label_len, pred_len, message):
    with pytest.raises(ValueError, match=message):
        decoder_input(arguments()[0], label_len, pred_len)


def test_keys_come_from_the_argument_or_else_anew_from_the_models_stream():
    model = Informer(3, 16, **SMALL, rngs=nnx.Rngs(0))
    model.eval()
    copy = pickle.loads(pickle.dumps(model))
    windows = {"insample_y": np.random.default_rng(0).normal(size=(2, 16, 1)).astype(np.float32)}
    call = nnx.jit(lambda model, key=None: model(windows, sample_key=key))
    first, second = call(model), call(model)
    assert np.abs(first - second).max() > 1e-3
    np.testing.assert_array_equal(call(copy), first)
    np.testing.assert_allclose(call(model, copy.sample_keys()), second, atol=1e-5)


def test_defaults_are_neuralforecasts():
    pytest.importorskip("neuralforecast")
    ours, theirs = (inspect.signature(cls.__init__).parameters for cls in (Informer, model_class("Informer")))
    shared = ours.keys() - {"futr_exog_size", "outputs", "dialect", "rngs"}
    assert {name: ours[name].default for name in shared} == {name: theirs[name].default for name in shared}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoder_input_size_multiplier": 1.0}, "multiplier=1.0 gives 8 of input_size=8"),
        ({"decoder_input_size_multiplier": 0}, "multiplier=0 gives 0 of input_size=8"),
        ({"encoder_layers": 0}, "encoder_layers must be at least 1, got 0"),
        ({"dialect": "original"}, "dialect must be one of .*informer2020.*got 'original'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        nnx.eval_shape(lambda: Informer(2, 8, **options, rngs=nnx.Rngs(0)))


@pytest.mark.parametrize(
    ("upstream", "changes", "message"),
    [
        ("gluonts", {}, "upstream must be one of .*got 'gluonts'"),
        ("tslib", {"task_name": "imputation"}, "task_name must be one of .*got 'imputation'"),
        ("tslib", {"freq": "15min"}, "freq must be one of .*got '15min'"),
        ("tslib", {"e_layers": [2, 1]}, r"one depth otherwise, got \[2, 1\]"),
        ("tfb", {"c_out": 2}, "standardize .* got enc_in=6 and c_out=2"),
        ("informer2020", {"model": "informerstack"}, "must be a list of depths .* got 2"),
        ("informer2020", {"attn": "log"}, "attention must be one of .*got 'log'"),
    ],
)
def test_a_bad_upstream_config_is_refused(upstream, changes, message):
    with pytest.raises(ValueError, match=message):
        abstract(upstream, **changes)


def test_no_upstream_option_is_assumed():
    config = {name: value for name, value in WORKED_EXAMPLE.items() if name not in ("n_heads", "mix")}
    with pytest.raises(ValueError, match="informer2020 config lacks n_heads, mix"):
        from_upstream("informer2020", config, rngs=nnx.Rngs(0))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"variables": 1}, r"x_enc must be \[batch, length, 6\].*got \(3, 10, 1\)"),
        ({"decoder_length": 6}, "pred_len=7 steps to forecast, got 6"),
        ({"length": 3}, "stack of 3 encoders needs at least 4 steps, got 3"),
    ],
)
def test_bad_inputs_are_refused(sizes, message):
    model = abstract("informer2020", model="informerstack", e_layers=[1, 1, 1])
    assert isinstance(model, Seq2SeqInformer)
    with pytest.raises(ValueError, match=message):
        nnx.eval_shape(lambda model: model(*arguments(**sizes), sample_key=KEY), model)


def test_windows_without_their_marks_are_refused():
    model = nnx.eval_shape(lambda: Informer(2, 8, futr_exog_size=3, rngs=nnx.Rngs(0)))
    with pytest.raises(ValueError, match=r"futr_exog of shape \[1, 10, 3\], but the windows have none"):
        model({"insample_y": np.zeros((1, 8, 1), np.float32)})
