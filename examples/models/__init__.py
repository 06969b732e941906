"""Networks written with fxforms.nn, for the examples, the benchmarks and the tests."""

from examples.models.resnet import ResNet, group_norm, resnet18, resnet50
from examples.models.small import EmbeddingClassifier, SmallCNN

__all__ = ["EmbeddingClassifier", "ResNet", "SmallCNN", "group_norm", "resnet18", "resnet50"]
