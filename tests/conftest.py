import os
import signal
from pathlib import Path

import matplotlib
import pytest

from bhpm_sk import available_instruction_sets

matplotlib.use("Agg")
# A shell starts background jobs with Ctrl-C ignored, and the test of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of data that belongs to others. If it is named, it must be there."""
    if "BHPM_SK_REFERENCE_DATA" not in os.environ:
        pytest.skip("BHPM_SK_REFERENCE_DATA is not set")
    folder = Path(os.environ["BHPM_SK_REFERENCE_DATA"]).resolve()
    assert folder.is_dir(), f"BHPM_SK_REFERENCE_DATA names no folder: {folder}"
    return folder


@pytest.fixture(params=available_instruction_sets())
def instruction_set(request):
    return request.param


def pytest_sessionfinish(session):
    """With the reference data at hand, nothing has a reason to skip."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if "BHPM_SK_REFERENCE_DATA" in os.environ and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
