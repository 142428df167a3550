"""Image classifiers with Keras's layer names and weight order, and its ImageNet weights."""

from keraslite.applications import imagenet_utils, resnet50
from keraslite.applications.convnext import (
    ConvNeXtBase,
    ConvNeXtLarge,
    ConvNeXtSmall,
    ConvNeXtTiny,
    ConvNeXtXLarge,
)
from keraslite.applications.densenet import DenseNet121, DenseNet169, DenseNet201
from keraslite.applications.efficientnet import (
    EfficientNetB0,
    EfficientNetB1,
    EfficientNetB2,
    EfficientNetB3,
    EfficientNetB4,
    EfficientNetB5,
    EfficientNetB6,
    EfficientNetB7,
)
from keraslite.applications.efficientnet_v2 import (
    EfficientNetV2B0,
    EfficientNetV2B1,
    EfficientNetV2B2,
    EfficientNetV2B3,
    EfficientNetV2L,
    EfficientNetV2M,
    EfficientNetV2S,
)
from keraslite.applications.inception_v3 import InceptionV3
from keraslite.applications.mobilenet import MobileNet
from keraslite.applications.mobilenet_v2 import MobileNetV2
from keraslite.applications.mobilenet_v3 import MobileNetV3Large, MobileNetV3Small
from keraslite.applications.resnet import ResNet50, ResNet101, ResNet152
from keraslite.applications.resnet_v2 import ResNet50V2, ResNet101V2, ResNet152V2
from keraslite.applications.vgg16 import VGG16
from keraslite.applications.vgg19 import VGG19
from keraslite.applications.xception import Xception
