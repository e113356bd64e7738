import ast
import sys

import pytest
from typer.testing import CliRunner

import parity
from parity.cases.configs import draw_pool
from parity.checks.configured import PortAtConfig
from parity.cli import app
from parity.cli.targets import declarations_of
from parity.diagnosis.methods import IN_FULL
from parity.suites.catalogue import MODELS, NOT_NETWORKS
from parity.verdict.session import Session

neuralforecast = pytest.importorskip("neuralforecast")
NEED_EXTRA_PACKAGES = ("TimeLLM", "xLSTM")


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
    assert transplant_faults(start(name)["model"]) == []


def test_sizes_follow_the_options_and_alike_modules_share_a_class(start, tmp_path):
    declarations = start("TCN", "--option", "futr_exog_size=2", "--option", "encoder_activation=Tanh")
    others = {"h": 5, "input_size": 7, "kernel_size": 4, "encoder_hidden_size": 9, "futr_exog_size": 3, "outputs": 2}
    assert transplant_faults(declarations["model"], **others) == []
    source = (tmp_path / "tcn_port.py").read_text()
    classes = [node.name for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    assert classes == ["Chomp1d", "CausalConv1d", "TemporalConvolutionEncoder", "MLP", "TCN"]
    assert 'activation_layer("Tanh"' in source
    assert "CausalConv1d is not written yet" in str(parity.check(declarations["block_02_causal_conv1d"]))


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
