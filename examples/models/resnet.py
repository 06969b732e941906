"""Residual networks (He et al., 2016), with the `state_dict` keys of published weights."""

import math

from fxforms import nn
from fxforms.nn import functional as F


def group_norm(channels):
    """A norm under which samples stay independent, as per-sample gradients need."""
    return nn.GroupNorm(math.gcd(32, channels), channels)


def convolution(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def shortcut(inputs, outputs, stride, norm):
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(convolution(inputs, outputs, 1, stride), norm(outputs))


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs, width, stride, norm):
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, width, 3, stride), norm(width)
        self.conv2, self.bn2 = convolution(width, width, 3), norm(width)
        self.downsample = shortcut(inputs, width, stride, norm)

    def forward(self, x):
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs, width, stride, norm):
        super().__init__()
        outputs = width * self.expansion
        self.conv1, self.bn1 = convolution(inputs, width, 1), norm(width)
        self.conv2, self.bn2 = convolution(width, width, 3, stride), norm(width)
        self.conv3, self.bn3 = convolution(width, outputs, 1), norm(outputs)
        self.downsample = shortcut(inputs, outputs, stride, norm)

    def forward(self, x):
        y = F.relu(self.bn1(self.conv1(x)))
        y = F.relu(self.bn2(self.conv2(y)))
        return F.relu(self.bn3(self.conv3(y)) + self.downsample(x))


class ResNet(nn.Module):
    """Classifies images `(N, 3, H, W)`. `norm(channels)` makes each normalisation layer.

    `depths` gives the number of blocks in each stage, and `width` the channels of the first.
    """

    def __init__(self, block, depths, num_classes=1000, norm=nn.BatchNorm2d, width=64):
        super().__init__()
        self.conv1, self.bn1 = convolution(3, width, 7, 2), norm(width)
        self.stages = tuple(f"layer{number + 1}" for number in range(len(depths)))
        channels = width
        for stage, depth in enumerate(depths):
            blocks = nn.Sequential()
            for position in range(depth):
                stride = 2 if stage and not position else 1
                blocks.append(block(channels, width << stage, stride, norm))
                channels = (width << stage) * block.expansion
            self.add_module(self.stages[stage], blocks)
        self.fc = nn.Linear(channels, num_classes)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        for stage in self.stages:
            x = self.get_submodule(stage)(x)
        return self.fc(x.mean((2, 3)))


def resnet18(num_classes=1000, norm=nn.BatchNorm2d, width=64):
    return ResNet(BasicBlock, (2, 2, 2, 2), num_classes, norm, width)


def resnet50(num_classes=1000, norm=nn.BatchNorm2d, width=64):
    return ResNet(Bottleneck, (3, 4, 6, 3), num_classes, norm, width)
