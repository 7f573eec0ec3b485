from tests.gateway.inprocess.conftest import only_the_base_image as _images
from tests.gateway.inprocess.conftest import plain_tracebacks as _tracebacks

only_the_base_image, plain_tracebacks = _images, _tracebacks
