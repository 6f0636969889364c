"""The versions that are recorded with each result."""

import platform
from importlib.metadata import version

from labelclean import __version__


def versions() -> dict[str, str]:
    """Return the versions that a result depends on."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "pillow", "torch", "timm")}
    return {"labelclean": __version__, "python": platform.python_version(), **libraries}
