"""The default method. docs/method.md explains it."""

from labelclean.methods.posterior.estimation import decide, record

__all__ = ["decide", "record"]
