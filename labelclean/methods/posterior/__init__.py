"""The default method. docs/method.md explains it."""

from labelclean.methods.posterior.estimation import Posterior

__all__ = ["Posterior"]
