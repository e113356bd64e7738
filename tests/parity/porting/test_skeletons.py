import ast
import sys
import warnings

import pytest
from flax import nnx
from typer.testing import CliRunner

import chronax
import parity
from parity.cases.configs import draw_pool
from parity.checks.configured import PortAtConfig
from parity.cli import app
from parity.cli.targets import declarations_of
from parity.diagnosis.methods import IN_FULL
from parity.suites.catalogue import MODELS, NOT_NETWORKS
from parity.verdict.session import Session

neuralforecast = pytest.importorskip("neuralforecast")
NEED_EXTRA_PACKAGES = ("TimeLLM",)


def new(*arguments):
    return CliRunner().invoke(app, ["new", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs `parity new`, and gives the declarations of its suite."""

    def start(name, *arguments):
        new(name, "--directory", tmp_path, *arguments)
        return declarations_of(tmp_path / f"test_{name.lower()}_port.py")

    monkeypatch.setattr(sys, "path", list(sys.path))
    yield start
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def transplant_faults(declaration, **changes):
    session = Session(IN_FULL)
    PortAtConfig.build(session, declaration, draw_pool(declaration.configs, 0)[0] | changes, 0)
    return [fault.message for fault in session.faults]


def test_the_catalogue_is_neuralforecasts():
    assert sorted(MODELS) == sorted(neuralforecast.models.__all__)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in (*NOT_NETWORKS, *NEED_EXTRA_PACKAGES)])
def test_each_skeleton_transplants_with_its_ties(start, name):
    if name == "xLSTM":
        pytest.importorskip("xlstm")
    assert transplant_faults(start(name)["model"]) == []


def test_sizes_follow_the_options_and_alike_modules_share_a_class(start, tmp_path):
    declarations = start("TCN", "--option", "futr_exog_size=2", "--option", "encoder_activation=Tanh")
    others = {"h": 5, "input_size": 7, "kernel_size": 4, "encoder_hidden_size": 9, "futr_exog_size": 3, "outputs": 2}
    assert transplant_faults(declarations["model"], **others) == []
    source = (tmp_path / "tcn_port.py").read_text()
    classes = classes_in(tmp_path / "tcn_port.py")
    assert classes == ["Chomp1d", "CausalConv1d", "TemporalConvolutionEncoder", "TCN"]
    assert 'activation_layer("Tanh"' in source
    assert "CausalConv1d is not written yet" in str(parity.check(declarations["block_02_causal_conv1d"]))


def classes_in(file):
    return [node.name for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef)]


@pytest.mark.parametrize("name", ["VanillaTransformer", "Informer", "iTransformer"])
def test_blocks_that_chronax_has_are_not_written_again(start, tmp_path, name):
    start(name)
    assert classes_in(tmp_path / f"{name.lower()}_port.py") == [name]


@pytest.mark.parametrize(
    ("name", "arguments", "depths"),
    [
        ("TiDE", ["--option", "num_encoder_layers=2"], {"num_encoder_layers": 4}),
        ("TiDE", ["--option", "num_decoder_layers=3"], {"num_decoder_layers": 1}),
        ("Informer", [], {"encoder_layers": 3, "decoder_layers": 2}),
        ("MLP", [], {"num_layers": 3}),
        ("TSMixer", [], {"n_block": 1}),
    ],
)
def test_the_number_of_layers_follows_its_option(start, name, arguments, depths):
    assert transplant_faults(start(name, *arguments)["model"], **depths) == []


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("TiDE", {"num_encoder_layers": 2}, "written for num_encoder_layers=1 only, got 2"),
        ("FEDformer", {"encoder_layers": 3}, "written for encoder_layers=2 only, got 3"),  # its layers share a block
        ("TCN", {"dilations": (1, 2)}, r"written for dilations=\[1, 2, 4, 8, 16\] only, got \(1, 2\)"),
    ],
)
def test_an_option_that_the_skeleton_does_not_follow_is_refused(start, name, option, message):
    build = start(name)["model"].port
    with pytest.raises(ValueError, match=message):
        nnx.eval_shape(lambda: build({"h": 6, "input_size": 32} | option, nnx.Rngs(0)))


def test_initial_values_that_a_model_replaces_are_pointed_out(start, tmp_path):
    start("TimesNet", "--option", "num_kernels=1")
    text = " ".join((tmp_path / "timesnet_port.py").read_text().split())
    assert "not in the reference: kernels.0.weight (standard deviation 0.1" in text
    assert "kernels.0.bias (all 0)." in text
    assert text.count("not in the reference") == 1


@pytest.mark.parametrize("name", ["DLinear", "DeepAR", "TCN", "TiDE", "TSMixer"])
def test_a_skeleton_loads_a_model_saved_with_the_default_options(start, nf, make_shops, tmp_path, name):
    start(name)
    skeleton = getattr(sys.modules[f"{name.lower()}_port"], name)
    df = make_shops([20, 20])["df"][["unique_id", "ds", "y"]]
    fitted = nf.fit([(name, {"n_series": 2} if name == "TSMixer" else {})], df)
    fitted.save(str(tmp_path / "saved"))
    with warnings.catch_warnings(action="ignore"):
        network = chronax.load(tmp_path / "saved", ports={name: skeleton}).models[name].module
    assert type(network) is skeleton
    assert (network.recurrent, network.n_series) == (name == "DeepAR", 2 if name == "TSMixer" else None)


def test_a_size_with_no_formula_is_pointed_out(start, tmp_path):
    start("NHITS")
    assert "Still to work out: 33 depends on h, input_size, outputs" in (tmp_path / "nhits_port.py").read_text()


@pytest.mark.parametrize("taken", ["nlinear_port.py", "test_nlinear_port.py"])
def test_nothing_is_overwritten(tmp_path, taken):
    (tmp_path / taken).write_text("mine")
    with pytest.raises(ValueError, match=f"Nothing was written, so as to keep .*/{taken}"):
        new("nlinear", "--directory", tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {taken: "mine"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["PatchTSD"], r"no model 'PatchTSD'. Did you mean PatchTST\?"),
        (["../prophet"], "`parity list` shows them all"),
        (["HINT"], "nothing to port in HINT"),
        (["MLP", "--option", "hidden_size"], "An option is NAME=VALUE"),
        (["MLP", "--option", "hiden_size=4"], "has no option hiden_size"),
        (["DLinear", "--option", "moving_avg_window=4"], "neuralforecast cannot build and run DLinear"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        new(*arguments, "--directory", tmp_path)
    assert not list(tmp_path.iterdir())
