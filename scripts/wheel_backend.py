"""Builds the wheel, which carries the binary. It needs Go, and nothing from a package index.

pip calls this as a build backend. As a script: wheel_backend.py FOLDER BINARY MACHINE.
"""

from __future__ import annotations

import base64
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def _project(key: str) -> str:
    """Read a string from pyproject.toml. Python 3.9 has no tomllib."""
    return re.findall(rf'^{key} = "(.*)"$', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[0]


def _git(*args: str) -> str:
    if shutil.which("git") is None:
        return ""
    return subprocess.run(["git", *args], cwd=ROOT, capture_output=True, text=True).stdout.strip()


def _compile() -> bytes:
    if platform.system() != "Linux" or shutil.which("go") is None:
        sys.exit("Building gpufeed needs Linux and Go. Install Go, or install a built wheel.")
    commit = _git("rev-parse", "--short=12", "HEAD")
    flags = f"-ldflags=-s -X github.com/gpufeed/gpufeed/internal/version.commit={commit}"
    with tempfile.TemporaryDirectory() as folder:
        build = ["go", "build", "-trimpath", flags, "-o", folder, "./cmd/gpufeed"]
        subprocess.run(build, cwd=ROOT, check=True, env={**os.environ, "CGO_ENABLED": "0"})
        return Path(folder, "gpufeed").read_bytes()


def write_wheel(folder: str, binary: bytes, machine: str) -> str:
    name, tag = f"gpufeed-{_project('version')}", f"py3-none-manylinux_2_17_{machine}"
    metadata = (
        f"Metadata-Version: 2.4\nName: gpufeed\nVersion: {_project('version')}\n"
        f"Summary: {_project('description')}\nLicense-Expression: {_project('license')}\n"
        f"License-File: LICENSE\nRequires-Python: {_project('requires-python')}\n"
    )
    files = {
        path.relative_to(ROOT / "python").as_posix(): path.read_bytes()
        for path in sorted((ROOT / "python/gpufeed").rglob("*"))
        if path.suffix in (".py", ".typed")
    }
    files[f"{name}.data/scripts/gpufeed"] = binary
    files[f"{name}.dist-info/licenses/LICENSE"] = (ROOT / "LICENSE").read_bytes()
    files[f"{name}.dist-info/METADATA"] = metadata.encode()
    files[f"{name}.dist-info/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: gpufeed\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    record = "".join(f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in files.items())
    files[f"{name}.dist-info/RECORD"] = f"{record}{name}.dist-info/RECORD,,\n".encode()

    wheel = f"{name}-{tag}.whl"
    with zipfile.ZipFile(Path(folder, wheel), "w") as archive:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (0o100755 if data is binary else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    return write_wheel(wheel_directory, _compile(), platform.machine())


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name = f"gpufeed-{_project('version')}"
    target = Path(sdist_directory, f"{name}.tar.gz").resolve()
    archive = ["git", "archive", f"--prefix={name}/", f"--output={target}", "HEAD"]
    subprocess.run(archive, cwd=ROOT, check=True)
    return target.name


if __name__ == "__main__":
    write_wheel(sys.argv[1], Path(sys.argv[2]).read_bytes(), sys.argv[3])
