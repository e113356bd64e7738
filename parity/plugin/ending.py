"""Ends a run of nothing but declarations quickly.

pytest and Python each look for garbage at the end, and with torch and JAX imported that takes seconds. The search
serves plain tests, which may leave a file open, so a run that has any of those ends as usual.
"""

import atexit
import gc

import pytest


class QuickEnding:
    def __init__(self, config: pytest.Config) -> None:
        self._has_frozen = False
        config.add_cleanup(self._thaw)  # it runs after pytest's own cleanups, which are added later

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        items = getattr(session, "items", ())
        if items and all(hasattr(item, "declaration") for item in items) and not gc.get_freeze_count():
            gc.freeze()
            self._has_frozen = True

    def _thaw(self) -> None:
        """The process may go on, as after `pytest.main`."""
        if self._has_frozen:
            gc.unfreeze()
            atexit.register(gc.freeze)
