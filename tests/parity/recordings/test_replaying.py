"""`parity record`, `parity replay`, and the case that a failure saves."""

import sys
from pathlib import Path

import pytest

SAVED = "Or anywhere, from the saved case: "
RECORD = "parity record r.safetensors --port test_mine.py::mine"
REPLAY = "parity replay r.safetensors --port test_mine.py::mine"
UPSTREAM = """
def forward(m, x, extra):
    m.unused(x)
    x = m.drop(m.norm(m.fc(x))) + extra["b"] * torch.randn(3, 2) + extra["a"][0] * torch.rand(2)
    return {"y": m.fc(x)[torch.randperm(3)] * torch.randint(1, 5, (2,)), "f": torch.fft.fft(x)}

def build():
    return Torch(forward, fc=nn.Linear(2, 2), norm=nn.BatchNorm1d(2), drop=nn.Dropout(0.3), unused=nn.Dropout(0.5))
"""
EVERYTHING = """
from chronax.layers import BatchNorm, Dropout

def call(m, x, extra):
    key = m.rngs.default
    x = m.drop(m.norm(m.fc(x))) + extra["b"] * jax.random.normal(key(), (3, 2))
    x = x + (jax.lax.stop_gradient(extra["a"][0]) if BROKEN else extra["a"][0]) * jax.random.uniform(key(), (2,))
    y = m.fc(x)[jax.random.permutation(key(), 3)] * jax.random.randint(key(), (2,), 1, 5)
    return {"y": y, "f": jnp.fft.fft(x)}

mine = parity.Port(
    reference=lambda c: __import__("upstream").build(),
    port=lambda c, rngs: Flax(
        call, fc=nnx.Linear(2, 2, rngs=rngs), norm=BatchNorm(2), drop=Dropout(0.3, rngs=rngs), rngs=rngs
    ),
    inputs=lambda c: [parity.floats(3, 2), {"b": 0.5, "a": (parity.floats(2), None)}],
    requires="upstream",
    recordings=["r.safetensors"],
    modes=["train"],
)
"""


def test_a_port_is_checked_where_its_upstream_is_not_installed(project):
    project.write(UPSTREAM, "upstream.py")
    project.write(EVERYTHING)
    assert "Recorded 9 cases at 1 config" in project.run(RECORD).text
    (project.folder / "upstream.py").unlink()
    outcome = project.run("pytest --parity-complete -rP")
    assert outcome.status == 0, outcome.text
    assert "torch (recorded)" in outcome.text
    assert "in float32" in outcome.after("PARITY in 9 cases")
    assert "draws that affect nothing" in outcome.text
    broken = project.run(REPLAY, broken=True)
    assert broken.status == 1
    assert "input gradient of args[1]['a'][0]" in broken.text
    assert "upstream is not installed" in project.run(f"{RECORD} --force").text
    (project.folder / "r.safetensors").unlink()
    outcome = project.run("pytest")
    assert (outcome.status, outcome.after("The recording ")) == (2, "r.safetensors does not exist.")


@pytest.mark.parametrize(
    "select", ["jax.lax.top_k(s, 2)[1]", "jnp.argsort(-s)[:, :2]", "jnp.argsort(s)[:, ::-1][:, :2]"]
)
def test_a_failure_at_a_tie_replays_red_and_then_green(project, select):
    """The fault shows only where all scores tie. The mended port breaks that tie otherwise than the broken one did."""
    project.write(f"""
        def call(m, x):
            pick = lambda s: {select}
            picked = pick(x if BROKEN else x + 1e-15 * jnp.arange(5))
            tied = (x == -2.5).all() * 1e-3 * BROKEN
            return (picked + 1) * jnp.take_along_axis(x, picked, 1) + tied

        mine = doubling(
            reference=lambda c: Torch(lambda m, x: (x.topk(2).indices + 1) * x.gather(1, x.topk(2).indices)),
            port=lambda c, rngs: Flax(call),
            inputs=lambda c: [(2, 5)],
        )
    """)
    outcome = project.run("pytest", broken=True)
    assert "constant inputs" in outcome.after("   seen in ")
    broken = project.run(outcome.after(SAVED), broken=True)
    assert (broken.status, "error 0.001," in broken.after("   worst")) == (1, True)
    mended = project.run(outcome.after(SAVED))
    assert (mended.status, "PARITY in 3 cases" in mended.text) == (0, True), mended.text


def test_a_recorded_selection_is_not_imposed_on_a_port_that_selects_worse(project):
    project.write("""
        mine = doubling(
            reference=lambda c: Torch(lambda m, x: x.topk(2).values),
            port=lambda c, rngs: Flax(lambda m, x: jnp.take_along_axis(x, jax.lax.top_k(-x, 2)[1], 1)),
            inputs=lambda c: [(2, 5)],
        )
    """)
    assert (project.run(RECORD).status, project.run(REPLAY).status) == (0, 1)


def test_a_failure_on_a_kink_replays_red_and_then_green(project):
    """At zero the two take different slopes, which is no fault. The broken port is also off in its value there."""
    project.write("""
        mine = doubling(
            reference=lambda c: Torch(lambda m, x: x.relu() + 1),
            port=lambda c, rngs: Flax(lambda m, x: jnp.maximum(x, 0) + 1 + 1e-6 * BROKEN * (x == 0).all()),
            inputs=lambda c: [(2, 5)],
        )
    """)
    outcome = project.run("pytest", broken=True)
    assert "zero inputs" in outcome.after("   seen in ")
    broken = project.run(outcome.after(SAVED), broken=True)
    assert (broken.status, broken.after("   worst")) == (1, outcome.after("   worst"))
    assert outcome.after("1. ") in broken.after("Note: With the reference at hand")
    mended = project.run(outcome.after(SAVED))
    assert (mended.status, "as at a kink" in mended.after("Set aside, 1 case")) == (0, True), mended.text


def test_a_rounded_constant_is_allowed_for_as_it_is_live(project):
    source = """
        import numpy as np
        table = np.sin(np.arange(1, 4))
        mine = doubling(
            reference=lambda c: Torch(lambda m, x: x * m.table, table=torch.tensor(table).float()),
            port=lambda c, rngs: Torch(lambda m, x: x * torch.tensor(table, dtype=x.dtype)),
            ignore=["table"],
            allow_float32=not BROKEN,
        )
    """
    project.write(source)
    assert project.run(RECORD).status == 0
    assert "constant table was rounded" in project.run(REPLAY).after("Note: Judged in float32 only")
    assert project.run(REPLAY, broken=True).status == 1


def test_no_case_is_saved_that_would_replay_green(project):
    project.write("""
        patch = lambda module, c: setattr(module, "_forward", lambda m, x: 3 * x)
        mine = doubling(3, deviations=[parity.Deviation("triple", reason="", patch=patch, shows=lambda c: False)])
    """)
    outcome = project.run("pytest")
    assert "shows outside its condition" in outcome.after("1. ")
    assert outcome.after("Note: The case was not saved: ") == "this fault shows only against the live reference."
    assert SAVED not in outcome.text
    assert not (project.folder / "parity-failures").exists()


def test_a_failure_that_cannot_be_saved_is_still_a_mismatch(project):
    project.write("mine = doubling(3)")
    outcome = project.run("pytest --parity-failures=test_mine.py")
    assert (outcome.status, "test_mine.py" in outcome.after("Note: The case was not saved: ")) == (1, True)


def test_record_overwrites_only_when_told_to_and_only_with_a_whole_file(project):
    project.write("mine = doubling(reference=lambda c: Torch(lambda m, x: m.missing if BROKEN else 2 * x))")
    (file := project.folder / "r.safetensors").write_text("precious")
    for command, said in {RECORD: "To replace it, pass --force", f"{RECORD} --force": "the reference raises"}.items():
        outcome = project.run(command, broken=True)
        assert (outcome.status, said in outcome.text, file.read_text()) == (2, True, "precious")
    assert project.run(f"{RECORD} --force").status == project.run(f"{REPLAY} --parity-report r.json").status == 0
    assert project.json("r.json")["reports"][0]["judged"] == 1
    assert sorted(path.name for path in project.folder.iterdir()) == ["r.json", "r.safetensors", "test_mine.py"]


def test_a_config_gets_its_classes_from_the_port_alone(project):
    project.write("""
        import dataclasses, enum
        from hypothesis import strategies as st
        Mode = enum.Enum("Mode", "A B")
        @dataclasses.dataclass
        class Config:
            mode: Mode
            layer: type
            sizes: tuple
        def port(c, rngs):
            assert c == Config(Mode.B, nn.Tanh, (1, float("inf")))
            return c.layer()
        configs = st.just({} if BROKEN else Config(Mode.B, nn.Tanh, (1, float("inf"))))
        mine = doubling(configs=configs, reference=lambda c: c.layer(), port=port)
    """)
    assert project.run(RECORD).status == project.run(REPLAY).status == 0
    outcome = project.run(REPLAY, broken=True)
    assert (outcome.status, "they hold 0 called 'Config'" in outcome.text) == (2, True)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("parity replay r.safetensors", "'test_mine::mine', which is not built in"),
        ("parity replay r.safetensors --port test_mine.py::other", "of 'test_mine::mine', not of 'other'"),
        ("parity replay r.safetensors --port test_more.py::mine", "the Port declares ['new']"),
        ("parity replay r.safetensors --port test_mine.py::crash", "must name a Port or a Replay"),
        ("parity replay r.safetensors --port test_mine.py::nope", "declares no 'nope'"),
        ("parity replay r.safetensors --port test_skips.py::mine", "stops while it is imported"),
        ("parity replay r.safetensors no.safetensors --port test_mine.py::mine", "no.safetensors does not exist"),
        ("parity replay . --port test_mine.py::mine", "is not a file"),
        ("parity record s.safetensors --port test_mine.py::crash", "Only a Port has a reference to record"),
        ("parity record s.safetensors --port test_mine.py::opaque", "got dtype"),
        ("parity record test_mine.py --port test_mine.py::mine --force", "must end in .safetensors"),
    ],
)
def test_what_cannot_be_recorded_or_replayed(project, command, said):
    project.write("""
        mine, other, opaque = doubling(), doubling(), doubling(configs=parity.options(dtype=[torch.float32]))
        crash = parity.Raises(reason="", error=KeyError, match="x", reference=print, inputs=print)
    """)
    project.write("mine = doubling(deviations=[parity.Deviation('new', reason='', patch=print)])", "test_more.py")
    project.write("__import__('pytest').importorskip('not_installed')", "test_skips.py")
    project.run(RECORD)
    outcome = project.run(command)
    assert said in outcome.text
    assert outcome.status == 2


def test_replay_does_not_import_the_file_that_a_recording_names(project):
    project.write("open('imported', 'w').close()\nmine = doubling()")
    project.run(RECORD)
    (project.folder / "imported").unlink()
    assert str(project.folder) in sys.path
    assert project.run("parity replay r.safetensors").status == 2
    assert not (project.folder / "imported").exists()


def test_a_built_in_port_needs_no_name(project):
    suites = Path(__file__).parents[3] / "parity" / "suites"
    outcome = project.run(f"parity replay '{suites}/recordings/informer2020-one-head.safetensors'")
    assert (outcome.status, outcome.text.count(": PARITY in 2 cases")) == (0, 2)
