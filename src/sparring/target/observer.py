"""The plugin that a foreign script's pytest loads through `PYTEST_PLUGINS`. It changes nothing that the script sees."""

from __future__ import annotations

import json
import os

import pytest

from . import bytecode, plugin


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # Taken out, so that a pytest started by a test does not report as well.
    os.environ.pop("PYTEST_PLUGINS", None)
    request = os.environ.pop("SPARRING_REQUEST", None)
    if request:
        bytecode.cache_imports()
        bytecode.cache_rewritten_tests()
        with open(request) as file:
            plugin.observe(early_config, json.load(file))
