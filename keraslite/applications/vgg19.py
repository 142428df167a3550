"""VGG19."""

from keraslite.applications import imagenet_utils
from keraslite.applications.members import application
from keraslite.applications.network import build
from keraslite.applications.vgg import VGG

VGG19 = application("VGG19", build, VGG("vgg19", (2, 2, 4, 4, 4)), __name__)

preprocess_input = imagenet_utils.preprocessing(__name__, "caffe")
decode_predictions = imagenet_utils.decode_predictions
