"""The search for copies, which serves both the methods and the duplicate rules."""

from labelclean.copies.comparison import Kind
from labelclean.copies.finder import find_copies
from labelclean.copies.objects import same_objects
from labelclean.copies.result import Copies

__all__ = ["Copies", "Kind", "find_copies", "same_objects"]
