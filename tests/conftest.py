import os
from unittest.mock import patch

# Tests run in parallel on small matrices, where BLAS threads only cause contention.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest

from tests.logs import make_linear_case


@pytest.fixture
def case():
    return make_linear_case()


@pytest.fixture
def short_training():
    """Train the network for a few steps, in tests that do not depend on its accuracy."""
    from balancing.nuisance.default.tuning import MODEL_TUNING

    with patch.dict(vars(MODEL_TUNING), step_factor=5.0):
        yield


@pytest.fixture
def command(capsys):
    """Return a function that runs the CLI in-process and returns (status, stdout, stderr)."""
    from balancing.cli.main import main

    def run_command(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            status = system_exit.code
        return status, *capsys.readouterr()

    return run_command
