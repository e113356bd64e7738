"""Gives torch the matrix products that it has on an Intel processor, so that the ports have no head start.

torch multiplies matrices with MKL, which keeps its fastest kernels for processors that name Intel as their maker. On
AMD's it can be less than half as fast as XLA. A preloaded library of one function answers MKL's question with a yes.
MKL still looks at which instructions the processor has, and nothing changes for JAX.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SETTING = "BENCHMARKS_MKL"
_SOURCE = "int mkl_serv_intel_cpu_true(void) { return 1; }"


def restart_levelled() -> None:
    """On an AMD processor, runs this command again with the library, and exits. `BENCHMARKS_MKL=as-is` prevents it."""
    if SETTING in os.environ or "AuthenticAMD" not in Path("/proc/cpuinfo").read_text():
        return
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/level.so"
        try:
            subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=_SOURCE, text=True, check=True)
        except FileNotFoundError:
            sys.exit(f"Levelling torch's products needs a C compiler called cc. Install one, or set {SETTING}=as-is.")
        changes = {SETTING: "levelled", "LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}"}
        sys.exit(subprocess.run([sys.executable, *sys.orig_argv[1:]], env=os.environ | changes).returncode)
