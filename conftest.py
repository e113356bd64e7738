import os

pytest_plugins = ["pytester"]

# The tests' tensors are tiny, and xdist has a worker on every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
