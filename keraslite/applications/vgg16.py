"""VGG16."""

from keraslite.applications import imagenet_utils
from keraslite.applications.members import application
from keraslite.applications.network import build
from keraslite.applications.vgg import VGG

VGG16 = application("VGG16", build, VGG("vgg16", (2, 2, 3, 3, 3)), __name__)

preprocess_input = imagenet_utils.preprocessing(__name__, "caffe")
decode_predictions = imagenet_utils.decode_predictions
