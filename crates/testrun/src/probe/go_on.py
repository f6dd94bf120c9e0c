"""A pytest plugin that has a run go on past failures. An option on the command line would win over one in PYTEST_ADDOPTS."""

import os
from typing import Any


def pytest_cmdline_main(config: Any) -> None:
    # A pytest that a test starts without our options is that test's business.
    if "--maxfail=0" in os.environ.get("PYTEST_ADDOPTS", ""):
        config.option.maxfail = 0
        config.option.stepwise = False
