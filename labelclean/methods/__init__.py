"""Methods that find wrong labels. Listing one here enrols it in the test battery."""

from labelclean.methods.contract import Method
from labelclean.methods.posterior import Posterior
from labelclean.settings import MethodName

METHODS: dict[MethodName, type[Method]] = {"posterior": Posterior}
