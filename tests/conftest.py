import os

import matrix
import pytest
import ranks


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu")


def pytest_configure(config):
    ranks.device_type = config.getoption("--device")
    # xdist's workers inherit it, and so collect the same tests even if a commit comes between.
    os.environ["TEST_SEED"] = matrix.seed()
    config.addinivalue_line("markers", "side_by_side: light, or mostly asleep, so CI runs several")
    config.addinivalue_line("markers", "thorough: CI has no time for it")
    config.addinivalue_line("markers", "gpu: needs --device cuda")
    config.addinivalue_line("markers", "cpu: has nothing to add on a GPU")


def pytest_collection_modifyitems(config, items):
    other = "gpu" if ranks.device_type == "cpu" else "cpu"
    items[:] = [item for item in items if not item.get_closest_marker(other)]


@pytest.fixture(scope="session", autouse=True)
def end_jobs():
    yield
    ranks.end_all_jobs()


@pytest.fixture
def require():
    """Skips for want of a dependency, except in CI, which must have them all."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check


def pytest_terminal_summary(terminalreporter, config):
    if "thorough" in config.getoption("markexpr"):
        terminalreporter.write_line(f"TEST_SEED={matrix.seed()} picks these tests again")


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        count = {outcome: len(reports) for outcome, reports in reporter.stats.items()}
        failed = count.get("failed", 0) + count.get("error", 0)
        print(
            f"{count.get('passed', 0)} passed, {failed} failed, {count.get('skipped', 0)} skipped"
        )
