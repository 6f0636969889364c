"""Pages: single files that work offline."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from labelclean.wording import counted, percent


def data_url(picture: bytes, kind: str) -> str:
    """Return a URL that holds the picture itself."""
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


@cache
def _pages() -> Environment:
    """Compiling the templates takes longer than filling them."""
    pages = Environment(
        loader=PackageLoader("labelclean.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(percent=percent, thousands="{:,}".format, counted=counted)
    return pages


def render_page(file: Path, template: str, scripts: Sequence[str] = (), **context: Any) -> None:
    """Fill a template. All text is escaped, and the browser runs no script but the named ones."""
    folder = files("labelclean.report") / "templates"
    code = "\n".join(folder.joinpath(script).read_text("utf-8") for script in scripts)
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    text = _pages().get_template(template).render(context, script=code, script_digest=digest)
    file.write_text(text, encoding="utf-8")
