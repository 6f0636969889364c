"""Methods that find wrong labels. Listing one here enrols it in the test battery."""

from labelclean.methods import aum, confident_learning, posterior, topofilter
from labelclean.methods.contract import Method
from labelclean.settings import MethodName

METHODS: dict[MethodName, Method] = {
    "posterior": Method(posterior.record, posterior.decide, sees_small_classes=False),
    "topofilter": Method(topofilter.record, topofilter.decide),
    "aum": Method(aum.record, aum.decide),
    "cl": Method(confident_learning.record, confident_learning.decide),
}
