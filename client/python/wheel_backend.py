"""scikit-build-core, with each wheel tagged for the oldest systems that it runs on."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build


def __getattr__(hook: str) -> Any:
    return getattr(build, hook)


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as tagged:
        built = Path(plain, build.build_wheel(plain, config_settings, metadata_directory))
        repair = ["-m", "auditwheel", "repair", "--wheel-dir", tagged, str(built)]
        subprocess.run([sys.executable, *repair], check=True)
        (wheel,) = Path(tagged).iterdir()
        Path(wheel_directory, wheel.name).write_bytes(wheel.read_bytes())
        return wheel.name
