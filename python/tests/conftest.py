import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session", autouse=True)
def gpufeed_bin(tmp_path_factory):
    """The binary under test. Child processes find it, and the package, through the environment."""
    if not os.environ.get("GPUFEED_BIN"):
        binary = tmp_path_factory.mktemp("bin") / "gpufeed"
        build = ["go", "build", "-o", binary, "./cmd/gpufeed"]
        subprocess.run(build, cwd=ROOT, check=True, env={**os.environ, "CGO_ENABLED": "0"})
        os.environ["GPUFEED_BIN"] = str(binary)
    os.environ["PYTHONPATH"] = str(ROOT / "python")
    return os.environ["GPUFEED_BIN"]
