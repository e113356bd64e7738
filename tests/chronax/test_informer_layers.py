"""What the documented layers promise beyond parity."""

import inspect
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import stats

from chronax import informer_layers as layers
from chronax.layers.activations import elu

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(2, 7, 6)).astype(np.float32)
SIZES = {"hidden_size": 6, "n_head": 2, "factor": 1}
LAYER = SIZES | {"conv_hidden_size": 5, "dropout": 0.5}
QUICK = {"xla_backend_optimization_level": 0}

# name: (constructor options, call)
CASES = {
    "TokenEmbedding": ({"c_in": 6, "hidden_size": 4}, lambda m, x: m(x)),
    "TimeFeatureEmbedding": ({"input_size": 6, "hidden_size": 4}, lambda m, x: m(x)),
    "DataEmbedding": ({"c_in": 6, "exog_input_size": 6, "hidden_size": 5, "dropout": 0.5}, lambda m, x: m(x, x, True)),
    "AttentionLayer": (SIZES | {"mask_flag": True}, lambda m, x: m(x, x, x, sample_key=KEY)),
    "ConvLayer": ({"c_in": 6}, lambda m, x: m(x, use_running_average=True)),
    "TransEncoderLayer": (LAYER, lambda m, x: m(x, sample_key=KEY, deterministic=True)),
    "TransDecoderLayer": (LAYER, lambda m, x: m(x, x[:, :4], self_key=KEY, cross_key=KEY, deterministic=True)),
}


def build(name, **options):
    return getattr(layers, name)(**CASES[name][0] | options, rngs=nnx.Rngs(0))


def abstract(name, **options):
    return nnx.eval_shape(lambda: build(name, **options))


def documented_part(function):
    """The signature without annotations, `self`, and the optional keywords that follow the documented parameters."""
    kept = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    while kept[-1].kind is inspect.Parameter.KEYWORD_ONLY and kept[-1].default is not inspect.Parameter.empty:
        kept.pop()
    return str(inspect.Signature(kept))


LAYER_OPTIONS = "(*, hidden_size, n_head, conv_hidden_size, factor, dropout, activation='gelu', rngs)"


@pytest.mark.parametrize(
    ("name", "construct", "call"),
    [
        ("TokenEmbedding", "(c_in, hidden_size, *, rngs)", "(x)"),
        ("TimeFeatureEmbedding", "(input_size, hidden_size, *, rngs)", "(x)"),
        ("DataEmbedding", "(*, c_in, exog_input_size, hidden_size, dropout, rngs)", "(x, x_mark, deterministic)"),
        (
            "AttentionLayer",
            "(*, hidden_size, n_head, factor, mask_flag, rngs)",
            "(queries, keys, values, *, sample_key)",
        ),
        ("ConvLayer", "(c_in, *, rngs)", "(x, *, use_running_average)"),
        ("TransEncoderLayer", LAYER_OPTIONS, "(x, *, sample_key, deterministic)"),
        ("TransDecoderLayer", LAYER_OPTIONS, "(x, cross, *, self_key, cross_key, deterministic)"),
    ],
)
def test_signatures_are_the_documented_ones(name, construct, call):
    layer = getattr(layers, name)
    assert (documented_part(layer.__init__), documented_part(layer.__call__)) == (construct, call)


def test_the_position_code_has_any_length_and_width():
    assert documented_part(layers.sinusoid_position_embedding) == "(L, hidden_size)"
    code = layers.sinusoid_position_embedding(6001, 3)
    assert (code.shape, code.dtype) == ((6001, 3), jnp.float32)
    expected = [math.sin(6000), math.cos(6000), math.sin(6000 * 10000 ** (-2 / 3))]
    np.testing.assert_array_equal(code[6000], np.float32(expected))


@pytest.mark.parametrize("name", CASES)
def test_a_pickled_layer_runs_under_jit_grad_and_vmap(name):
    layer, call = build(name), CASES[name][1]
    copy = pickle.loads(pickle.dumps(layer))

    def both_ways(original, copy, xs):
        mapped = jax.vmap(jax.value_and_grad(lambda x: jnp.sin(call(copy, x)).sum()))(xs)
        return jax.tree.map(lambda leaf: leaf[1], mapped), jax.value_and_grad(
            lambda x: jnp.sin(call(original, x)).sum()
        )(xs[1])

    (value, gradient), (plain_value, plain_gradient) = jax.jit(both_ways, compiler_options=QUICK)(
        layer, copy, np.stack([-X, X])
    )
    np.testing.assert_allclose(value, plain_value, atol=1e-4)
    np.testing.assert_allclose(gradient, plain_gradient, atol=1e-4)
    assert np.abs(gradient).max() > 0.01


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32, jnp.float64])
def test_a_layer_follows_its_dtype(name, dtype):
    def cast(leaf):
        return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(lambda: CASES[name][1](jax.tree.map(cast, build(name)), cast(X))).dtype == dtype


def test_initial_weights_have_torchs_distributions():
    token = build("TokenEmbedding", c_in=32, hidden_size=256).tokenConv
    conv = build("ConvLayer", c_in=256).downConv
    dense = build("TimeFeatureEmbedding", input_size=16, hidden_size=256).embed
    assert token.bias is None
    assert dense.bias is None
    for weights, distribution in [
        (token.kernel[...] / math.sqrt(2 / 96), stats.norm),
        (conv.kernel[...] * math.sqrt(768), stats.uniform(-1, 2)),
        (conv.bias[...] * math.sqrt(768), stats.uniform(-1, 2)),
        (dense.kernel[...] * 4, stats.uniform(-1, 2)),
    ]:
        assert stats.kstest(np.ravel(weights), distribution.cdf).pvalue > 1e-3
    assert np.abs(token.kernel[...]).max() > 3.5 * math.sqrt(2 / 96), "the normal is not truncated"


def test_the_mode_is_the_arguments_or_else_the_modules():
    embedding = build("DataEmbedding", exog_input_size=0)
    assert embedding.temporal_embedding is None
    assert (embedding(X, None, None) == 0).any()
    assert (embedding(X, None, True) != 0).all()
    embedding.eval()
    assert (embedding(X, None, None) != 0).all()
    assert (embedding(X, None, False) == 0).any()


def test_fixed_tables_are_not_trained_and_a_missing_row_is_nan():
    tables = build("DataEmbedding", exog_input_size=4, embed="fixed").temporal_embedding
    assert not jax.tree.leaves(nnx.state(tables, nnx.Param))
    embedded = tables(np.array([[[12, 31, 6, 23], [13, 1, 1, 1], [1, 1, 1, -1]]]))
    assert np.isnan(embedded).all(-1).tolist() == [[False, True, True]]
    expected = layers.sinusoid_position_embedding(32, 5)[np.array([12, 31, 6, 23])].sum(0)
    np.testing.assert_allclose(embedded[0, 0], expected, atol=1e-6)


@pytest.mark.parametrize("n_head", [2, 6])
def test_compiled_attention_stays_finite_on_large_inputs(n_head):
    attend = jax.jit(CASES["AttentionLayer"][1])
    assert np.isfinite(attend(build("AttentionLayer", n_head=n_head, mask_flag=False), X * 1e6)).all()


def test_elu_keeps_its_slope_far_below_zero():
    np.testing.assert_allclose(jax.grad(elu)(-30.0), math.exp(-30), rtol=1e-6)


@pytest.mark.parametrize("mask_flag", [False, True])
def test_sparse_attention_needs_far_less_memory_than_the_square_of_the_length(mask_flag):
    length = 8192
    x = jax.ShapeDtypeStruct((1, length, 6), jnp.float32)
    gradient = jax.jit(jax.grad(lambda m, x: m(x, x, x, sample_key=KEY).sum()), compiler_options=QUICK)
    memory = gradient.lower(abstract("AttentionLayer", mask_flag=mask_flag), x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * length**2 / 20


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("AttentionLayer", {"n_head": 7}, "at least one feature.*got n_head=7 and hidden_size=6"),
        ("AttentionLayer", {"n_head": 0}, "got n_head=0"),
        ("AttentionLayer", {"factor": 0}, "factor must be at least 1.*got 0"),
        ("TransEncoderLayer", {"activation": "swish"}, "activation must be one of .*gelu.*got 'swish'"),
        ("TransDecoderLayer", {"conv_hidden_size": 0}, "conv_hidden_size must be at least 1, got 6 and 0"),
        ("TransDecoderLayer", {"dropout": 1.5}, "between 0 and 1, got 1.5"),
        ("TokenEmbedding", {"c_in": 0}, "c_in must be at least 1, got 0"),
        ("ConvLayer", {"padding": 0}, "padding 0"),
        ("DataEmbedding", {"embed": "time"}, "embed must be one of .*got 'time'"),
        ("DataEmbedding", {"embed": "fixed"}, "take 4 marks .*got 6"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        abstract(name, **options)


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("AttentionLayer", lambda m: m(X, X[:, :3], X[:, :3], sample_key=KEY), "Masking .* 7 queries and 3 keys"),
        ("AttentionLayer", lambda m: m(X, X, X[:, :3], sample_key=KEY), r"values \(2, 3, 6\)"),
        ("AttentionLayer", lambda m: m(X, X[:1], X[:1], sample_key=KEY), r"batch size .* keys \(1, 7, 6\)"),
        ("AttentionLayer", lambda m: m(X, X, X, sample_key=None), "samples keys in every mode"),
        ("DataEmbedding", lambda m: m(X, None, True), r"needs marks of \(2, 7, 6\), got None"),
        ("DataEmbedding", lambda m: m(X, X[:, :1], True), r"needs marks of \(2, 7, 6\), got \(2, 1, 6\)"),
        ("TimeFeatureEmbedding", lambda m: m(X[..., :2]), r"must be \[batch, length, 6\].*got \(2, 7, 2\)"),
        ("TokenEmbedding", lambda m: m(X[0]), r"must be \[batch, length, 6\].*got \(7, 6\)"),
        ("TokenEmbedding", lambda m: m(X[:, :0]), r"at least one step, got \(2, 0, 6\)"),
        ("ConvLayer", lambda m: m(X[:1, :1], use_running_average=False), "more than one value a channel"),
    ],
)
def test_bad_inputs_are_refused(name, call, message):
    with pytest.raises(ValueError, match=message):
        nnx.eval_shape(call, abstract(name))
