"""Which arithmetic a backbone runs in. It is a part of every cache key."""

from labelclean.probe.backbones import Backbone
from labelclean.runtime.observer import Observer
from labelclean.settings import EmbedOptions, Precision


def settle_precision(backbone: Backbone, options: EmbedOptions, observer: Observer) -> Precision:
    """Return the precision under which the backbone's outputs are cached."""
    return options.precision
