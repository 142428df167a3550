"""ResNet in timm's layout, with its wide, grouped and deep-stem variants (He et al., 2019)."""

import re
from importlib import resources

from keraslite import layers
from keraslite.applications.blocks import chain, channels
from keraslite.pretrained import image_processors, network, resnet
from keraslite.pretrained.network import Network
from keraslite.pretrained.repository import Config, Repository
from keraslite.pretrained.resnet import Conv, Unit
from keraslite.pretrained.tensors import Tensors
from keraslite.symbolic import KerasTensor

# For each depth, whether its blocks are bottlenecks, and how many each stage has.
_DEPTHS = {
    "10": (False, (1, 1, 1, 1)),
    "14": (True, (1, 1, 1, 1)),
    "18": (False, (2, 2, 2, 2)),
    "26": (True, (2, 2, 2, 2)),
    "34": (False, (3, 4, 6, 3)),
    "50": (True, (3, 4, 6, 3)),
    "101": (True, (3, 4, 23, 3)),
    "152": (True, (3, 8, 36, 3)),
    "200": (True, (3, 24, 36, 3)),
}
# What the letter after the depth changes.
_VARIANTS: dict[str, Config] = {
    "": {},
    "c": {"stem_type": "deep", "stem_width": 32},
    "d": {"stem_type": "deep", "stem_width": 32, "avg_down": True},
    "s": {"stem_type": "deep", "stem_width": 64},
    "t": {"stem_type": "deep_tiered", "stem_width": 32, "avg_down": True},
}
_NAME = re.compile(
    rf"(?P<wide>wide_)?resnex?t(?P<depth>{'|'.join(_DEPTHS)})(?P<variant>[cdst]?)"
    r"(?(wide)_2)(_(?P<groups>\d+)x(?P<width>\d+)d)?"
)
# The arguments of timm's ResNet that are supported, with their defaults.
_DEFAULTS: Config = {
    "layers": None,
    "channels": (64, 128, 256, 512),
    "in_chans": 3,
    "num_classes": 1000,
    "global_pool": "avg",
    "cardinality": 1,
    "base_width": 64,
    "stem_type": "",
    "stem_width": 64,
    "avg_down": False,
    "drop_rate": 0.0,
    "drop_path_rate": 0.0,
    "zero_init_last": True,
}


def build(repository: Repository, config: Config, tensors: Tensors) -> Network:
    # The first configs had the settings of preprocessing at their top level.
    processing = config.get("pretrained_cfg", config)
    settings = _settings(config, processing)
    images = image_processors.image_input(network.size(settings, "in_chans"))
    x = resnet.stem(tensors, image_processors.of_timm(processing)(images), _stem(settings))
    places = [(stage, block) for stage, n in enumerate(settings["layers"]) for block in range(n)]
    for index, (stage, block) in enumerate(places):
        skipping = settings["drop_path_rate"] * index / max(len(places) - 1, 1)
        x = _block(tensors, x, settings, stage, block, skipping)
    head = None
    if settings["num_classes"]:
        network.supported("global_pool", settings["global_pool"], ["avg"])
        names = _class_names(config, settings["num_classes"])
        head = resnet.classifier(tensors, "fc", names, settings["drop_rate"])
    return Network(images, x, head, ("fc.",))


def _settings(config: Config, processing: Config) -> Config:
    """The arguments that the architecture's name stands for, then those that the config gives."""
    named = _NAME.fullmatch(config["architecture"].partition(".")[0])
    if named is None:
        raise ValueError(
            f"Its architecture is timm's {config['architecture']!r}, which is not supported. "
            "These are: resnet, with or without the suffix c, d, s or t, wide_resnet and resnext."
        )
    bottleneck, depths = _DEPTHS[named["depth"]]
    settings = (
        _DEFAULTS | _VARIANTS[named["variant"]] | {"layers": depths, "bottleneck": bottleneck}
    )
    if named["wide"]:
        settings["base_width"] = 128
    if named["groups"]:
        settings |= {"cardinality": int(named["groups"]), "base_width": int(named["width"])}
    settings["in_chans"] = (processing.get("input_size") or [3])[0]
    for source in (processing, config):
        settings |= {key: source[key] for key in ("num_classes", "global_pool") if key in source}
    for key, value in (config.get("model_args") or {}).items():
        settings[network.supported("entry in model_args", key, _DEFAULTS)] = value
    return settings


def _stem(settings: Config) -> list[Unit]:
    if "deep" not in settings["stem_type"]:
        return [Unit(Conv(64, 7, 2), "conv1", "bn1")]
    width = settings["stem_width"]
    first = 3 * (width // 4) if "tiered" in settings["stem_type"] else width
    return [
        Unit(Conv(first, 3, 2), "conv1.0", "conv1.1"),
        Unit(Conv(width, 3), "conv1.3", "conv1.4"),
        Unit(Conv(2 * width, 3), "conv1.6", "bn1"),
    ]


def _block(
    tensors: Tensors, x: KerasTensor, settings: Config, stage: int, block: int, skipping: float
) -> KerasTensor:
    """A residual block, whose branch a sample skips in training at the rate `skipping`."""
    module, name = f"layer{stage + 1}.{block}", f"stage{stage + 1}_block{block + 1}"
    planes, stride = settings["channels"][stage], 2 if stage and not block else 1
    if settings["bottleneck"]:
        groups = settings["cardinality"]
        width = planes * settings["base_width"] // 64 * groups
        convs = [Conv(width, 1), Conv(width, 3, stride, groups), Conv(4 * planes, 1)]
    else:
        convs = [Conv(planes, 3, stride), Conv(planes, 3)]
    units = [Unit(conv, f"{module}.conv{i}", f"{module}.bn{i}") for i, conv in enumerate(convs, 1)]
    branch = resnet.apply_units(tensors, x, units, name)
    if skipping:
        branch = chain(branch, layers.Dropout(skipping, (None, 1, 1, 1), name=f"{name}_dropout"))
    if stride > 1 or channels(x) != channels(branch):
        # The pooling, or an identity in its place, is the first module of such a shortcut.
        first = int(settings["avg_down"])
        if first and stride > 1:
            x = chain(x, layers.AveragePooling2D(2, padding="same", name=f"{name}_shortcut_pool"))
        conv = Conv(channels(branch), 1, 1 if first else stride)
        unit = Unit(conv, f"{module}.downsample.{first}", f"{module}.downsample.{first + 1}")
        x = resnet.apply_unit(tensors, x, unit, f"{name}_shortcut")
    return resnet.joined(x, branch, name)


def _class_names(config: Config, count: int) -> list[str]:
    labels = config.get("label_names") or config.get("labels")
    if isinstance(labels, dict):
        return [str(labels.get(str(i), x)) for i, x in enumerate(network.numbered_classes(count))]
    if labels:
        return list(map(str, labels))
    # timm leaves out the names of ImageNet's classes, and knows them by their number.
    imagenet = (
        (resources.files(__package__) / "imagenet_classes.txt").read_text("utf-8").splitlines()
    )
    return imagenet if count == len(imagenet) else network.numbered_classes(count)
