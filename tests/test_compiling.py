import os
import subprocess
import sys

import pytest

SAMPLE = """
from clearance.compiling import kernel

@kernel()
def double(value):
    return 2 * value
"""

# Only kernels of the package are announced, so the sample joins it.
SCRIPT = """
import logging, sys, clearance
logging.basicConfig(level=logging.INFO)
clearance.__path__.append(sys.argv[1])
from clearance.sample import double
print(double(21))
"""


@pytest.fixture
def call_kernel(tmp_path):
    """From a folder that can hold no cache. A file in the way stops root too, as permissions would not."""
    (tmp_path / "sample.py").write_text(SAMPLE)
    (tmp_path / "__pycache__").touch()

    def call(home):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
        command = [sys.executable, "-c", SCRIPT, tmp_path]
        done = subprocess.run(command, env=inherited | {"HOME": str(home)}, capture_output=True, text=True)
        assert done.stdout == "42\n", done.stderr
        return done.stderr

    return call


def test_a_read_only_installation_keeps_its_kernels_in_the_home_folder(call_kernel, tmp_path):
    assert "This happens once" in call_kernel(tmp_path / "home")
    assert "Compiling" not in call_kernel(tmp_path / "home")


def test_with_nowhere_to_keep_them_kernels_still_run_and_the_remedy_is_named(call_kernel):
    assert "NUMBA_CACHE_DIR" in call_kernel(os.devnull)
