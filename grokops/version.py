"""The version of grokops."""

import functools
import hashlib
from pathlib import Path

VERSION = "0.1.0"


@functools.cache
def build() -> str:
    """Return the version with a digest of the Python code, which tells commits apart."""
    package, found = Path(__file__).parent, hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        found.update(path.read_text(encoding="utf-8").encode())
    return f"{VERSION} (code {found.hexdigest()[:8]})"
