"""The gate as a user's pytest runs it, with no conftest."""

import gc
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import settings
from hypothesis import strategies as st

import parity.cli.targets
from parity.cases.configs import draw_pool
from parity.core.installation import check_installation

ROOT = Path(__file__).parents[3]
ABSENT = "requires='not_installed.models'"


def results(project):
    return {entry["name"].removeprefix("mine: "): entry["result"] for entry in project.json("r.json")["reports"]}


def test_loading_the_plugin_and_the_commands_imports_nothing_heavy():
    code = "import sys, parity.plugin, parity.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "parity.plugin" in loaded
    assert not {"torch", "jax", "numpy", "hypothesis", "jinja2", "pandas"} & set(loaded)


@pytest.mark.parametrize(("other", "skips"), [("", True), ("def test_plain(): pass", False)])
def test_only_a_run_of_declarations_skips_the_last_search_for_garbage(project, other, skips):
    watch = "import gc\ndef pytest_unconfigure(): print('frozen:', gc.get_freeze_count() > 0)"
    (project.folder / "conftest.py").write_text(watch)
    project.write(f"port = doubling()\n{other}")
    assert project.run("pytest").after("frozen: ") == str(skips)
    assert not gc.get_freeze_count()


@pytest.mark.filterwarnings("ignore:cannot collect test class")
def test_ports_are_collected_wherever_a_file_holds_them(project):
    project.write("""
        plain = doubling()
        again = plain
        listed = [doubling(), (doubling(),)]
        keyed = {"a": doubling()}
        class Group:
            inner = doubling()
        class TestGroup:
            inner = doubling()
            def test_plain(self): pass
        class TestUncollectable:
            inner = doubling()
            def __init__(self): pass
    """)
    outcome = project.run("pytest --parity-report=r.json")
    names = [
        "plain",
        "listed[0]",
        "listed[1][0]",
        "keyed[a]",
        "Group[inner]",
        "TestGroup[inner]",
        "TestUncollectable[inner]",
    ]
    assert results(project) == dict.fromkeys(names, "parity")
    assert outcome.status == 0
    assert "8 passed" in outcome.text


@pytest.mark.parametrize(
    ("source", "options", "status", "said"),
    [
        ("a, b = doubling(), doubling(3)", "", 1, "MISMATCH: 1 fault"),
        ("a, b = doubling(3), doubling(reference=lambda c: 1 / 0)", "", 1, "ZeroDivisionError"),
        ("a, b = doubling(), doubling(reference=lambda c: 1 / 0)", "", 2, "ZeroDivisionError"),
        (f"a, b = doubling(), doubling({ABSENT})", "", 0, "Left out: 1 of 2, because not_installed.models is not"),
        (f"a, b = doubling(), doubling({ABSENT})", "--parity-complete", 2, "allows nothing to be left out"),
        (f"a = doubling({ABSENT})", "", 2, "Left out: 1 of 1"),
        ("import pytest\na, pytestmark = doubling(), pytest.mark.skip", "", 2, "because a mark skips it"),
        ("import pytest\na, pytestmark = doubling(3), pytest.mark.xfail", "--parity-complete", 2, "expects it to fail"),
        ("a = doubling(configs=parity.options(n=[1]).filter(lambda c: False))", "", 2, "gives no config"),
        ("a = parity.Replay('a', port=print, files=[])", "", 2, "The list of recordings is empty"),
    ],
)
def test_exit_status(project, source, options, status, said):
    project.write(source)
    outcome = project.run(f"pytest --parity-report=r.json {options}")
    assert said in outcome.text
    assert outcome.status == project.json("r.json")["status"] == status


@pytest.mark.parametrize("source", ["import not_installed", "", "a = doubling()\ndef test_other(): assert False"])
def test_a_run_that_fails_elsewhere_leaves_no_green_report(project, source):
    project.write(source)
    (project.folder / "r.json").write_text('{"status": 0}')
    assert project.run("pytest --parity-report=r.json").status != 0
    assert project.json("r.json")["status"] == 2
    assert project.json("r.json")["remarks"]


def test_a_project_without_ports_is_left_alone(project):
    project.write("def test_other(): pass")
    outcome = project.run("pytest -q")
    assert outcome.status == 0
    assert "parity" not in outcome.text


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--parity-report=r.pdf", "must end in one of .html, .json, .md, .txt"),
        ("--parity-report=test_mine.py/r.html", "must be a file in a folder"),
        ("--parity-config={n", "must be a Python literal"),
        ("--parity-seed=-1", "A seed must lie in"),
    ],
)
def test_a_bad_option_is_refused_before_the_run(project, option, said):
    project.write("a = doubling()")
    outcome = project.run(f"pytest {option}")
    assert outcome.status == pytest.ExitCode.USAGE_ERROR
    assert said in outcome.text


def test_the_printed_commands_repeat_the_failure_whatever_the_names(project):
    project.write("""
        ports = {"it's $(x) `y`; <b>\\n::z": doubling(
            configs=parity.options(n=range(1, 9), word=["a'b"]),
            port=lambda c, rngs: Torch(lambda m, x: (3 if BROKEN and c["n"] > 2 else 2) * x),
            examples=[{"n": 3, "word": "a'b"}],
        ), "other": doubling()}
    """)
    outcome = project.run("pytest", broken=True)
    assert outcome.after("Smallest config: ") == str({"n": 3, "word": "a'b"})
    repeat, replay = outcome.after("Repeat with: "), outcome.after("Or anywhere, from the saved case: ")
    again = project.run(repeat, broken=True)
    assert (again.status, again.after("   worst")) == (1, outcome.after("   worst"))
    assert "collected 1 item" in again.text
    assert project.run(replay, broken=True).after("   worst") == outcome.after("   worst")
    assert project.run(repeat).status == project.run(replay).status == 0


def test_reports_are_complete_under_xdist_and_its_workers_share_a_seed(project):
    project.write(f"a, b, c, d = doubling(), doubling(3), doubling(4), doubling({ABSENT})")
    reports = " ".join(f"--parity-report=r.{suffix}" for suffix in ("json", "html", "md", "txt"))
    command = [sys.executable, "-m", "pytest", *f"-n 1 --parity-profile=deep --junitxml=r.xml {reports}".split()]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert done.returncode == 1, done.stdout + done.stderr
    assert results(project) == {"a": "parity", "b": "MISMATCH", "c": "MISMATCH", "d": "left out"}
    run = project.json("r.json")
    assert f"--parity-seed={run['run']['seed']} " in run["reports"][1]["command"]
    assert "Heat map of the output" in (project.folder / "r.html").read_text()
    for name in ("r.md", "r.txt"):
        assert run["reports"][2]["text"] in (project.folder / name).read_text()
    case = ElementTree.parse(project.folder / "r.xml").find(".//testcase[@name='b']")
    assert case.find("failure").text == run["reports"][1]["text"]
    assert case.find("properties/property[@name='result']").get("value") == "MISMATCH"


def test_ci_is_repeatable_and_deep_explores_even_in_ci(project, monkeypatch):
    monkeypatch.setenv("CI", "true")
    project.write("""
        from hypothesis import strategies as st
        def inputs(c):
            print("config", c)
            return [parity.mask(3)]
        a = doubling(configs=parity.options(n=range(10**6), rate=st.floats(0, 1)), inputs=inputs)
    """)

    def configs(options):
        return {line for line in project.run(f"pytest -s -q {options}").text.splitlines() if line[:7] == "config "}

    before = settings.get_current_profile_name()
    settings.load_profile("ci")
    try:
        assert configs("") == configs("") != configs("--parity-seed=1")
        first, second = configs("--parity-profile=deep"), configs("--parity-profile=deep")
    finally:
        settings.load_profile(before)
    assert len(first - second) > 10
    assert len(configs("--parity-profile=quick")) == 1


def test_configs_do_not_depend_on_what_else_is_imported(tmp_path, monkeypatch):
    strategy = st.tuples(st.integers(7001, 7999), st.floats(70.1, 79.9))
    before = draw_pool(strategy, 0)
    (tmp_path / "literals.py").write_text("values = [7123, 7456, 7789, 71.23, 74.56]")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("literals")
    assert draw_pool(strategy, 0) == before


def test_a_config_is_drawn_once_whatever_the_order_of_its_keys():
    assert list(map(list, draw_pool(parity.options(b=[1], a=[2], c=[3]), 0))) == [["b", "a", "c"]]


@pytest.mark.parametrize("command", ["new nhits", "verify saved data.csv"])
def test_a_command_that_needs_neuralforecast_says_what_to_install(project, monkeypatch, command):
    with monkeypatch.context() as patch:
        patch.setattr("importlib.util.find_spec", lambda name: None)
        outcome = project.run(f"parity {command}")
    assert outcome.status == 2
    assert "pip install neuralforecast" in outcome.text


def test_the_other_chronax_is_named(project, monkeypatch):
    project.write("from parity.checks.declarations import Replay\na = Replay('a', port=print)")
    (info := project.folder / "chronax-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: chronax\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(project.folder)
    check_installation.cache_clear()
    for command in ("pytest", "parity check"):
        outcome = project.run(command)
        assert outcome.status == 2
        assert "pip uninstall chronax" in outcome.text
    with pytest.raises(ImportError, match="unrelated PyPI project"):
        parity.compare  # noqa: B018


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("Right", 0, "right: a"),
        ("", 1, "MISMATCH"),
        ("absent", 2, "Left out: 1 of 1"),
        ("right -k nothing", 2, "1 deselected"),
        ("right --collect-only", 2, "1 test collected"),
        ("--collect-only -q", 2, "\ntest_right.py::a\ntest_wrong.py::a"),
        ("right --no-such-option", 2, "unrecognized arguments"),
        ("rigt", 2, "Did you mean right?"),
    ],
)
def test_parity_check(project, monkeypatch, arguments, status, said):
    (suites := project.folder / "suites").mkdir()
    for name, fields in {"right": "2", "wrong": "3", "absent": ABSENT}.items():
        project.write(f"a = doubling({fields})", f"suites/test_{name}.py")
    (project.folder / "pytest.ini").write_text("[pytest]\naddopts = --the-users-own")
    monkeypatch.setattr(parity.cli.targets, "SUITES", suites)
    outcome = project.run(f"parity check {arguments}")
    assert said in outcome.text
    assert outcome.status == status


@pytest.mark.parametrize(
    ("factor", "mark", "status", "said"),
    [(3, "xfail", 0, "1 xfailed"), (2, "xfail", 0, "1 xpassed"), (2, "xfail(strict=True)", 1, "1 failed")],
)
def test_a_port_marked_xfail_ends_as_any_test_does(project, factor, mark, status, said):
    project.write(f"import pytest\na, pytestmark = doubling({factor}), pytest.mark.{mark}")
    outcome = project.run("pytest --parity-report=r.json")
    assert (outcome.status, said in outcome.text) == (status, True), outcome.text
    assert (project.json("r.json")["status"] == 0) == (said == "1 xpassed")


def test_fixtures_run_around_a_port(project):
    project.write(
        """
        import pytest
        FACTORS = [3]
        pytestmark = pytest.mark.usefixtures("asked_for")

        @pytest.fixture(autouse=True)
        def mended():
            FACTORS[0] = 2
            yield
            open("torn down", "w").close()

        @pytest.fixture
        def asked_for():
            open("set up", "w").close()

        a = doubling(port=lambda c, rngs: Torch(lambda m, x: FACTORS[0] * x))
        """
    )
    assert project.run("pytest").status == 0
    assert {"set up", "torn down"} <= {path.name for path in project.folder.iterdir()}


def test_a_truncated_file_in_the_compile_cache_is_no_fault(project):
    project.write("a = doubling(port=lambda c, rngs: Flax(lambda m, x: 2 * x))")
    assert project.run("pytest -W error").status == 0
    files = list((project.folder / ".pytest_cache/d/parity-xla").glob("*-cache"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:20])
    assert project.run("pytest -W error").status == 0


def test_a_claim_that_the_reference_raises_is_not_listed_as_parity(project):
    project.write(
        "a = parity.Raises(reason='', reference=lambda c: 1 / 0, inputs=lambda c: [], "
        "error=ArithmeticError, match='zero')"
    )
    outcome = project.run("pytest")
    assert outcome.status == 0
    assert outcome.after("mine: a").split()[:3] == ["torch", "reference", "raises"]
