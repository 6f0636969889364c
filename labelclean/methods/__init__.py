"""Methods that find wrong labels. Listing one here enrols it in the test battery."""

from labelclean.methods import aum, confident_learning, posterior, topofilter
from labelclean.methods.contract import Method
from labelclean.methods.filters import sampling_if_large
from labelclean.settings import MethodName

METHODS: dict[MethodName, Method] = {
    "posterior": Method(posterior.record, posterior.decide, sees_small_classes=False),
    "topofilter": Method(sampling_if_large(topofilter.record), topofilter.decide),
    "aum": Method(sampling_if_large(aum.record), aum.decide),
    "cl": Method(sampling_if_large(confident_learning.record), confident_learning.decide),
}
