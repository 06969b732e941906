"""Two small classifiers, for text and for images."""

from fxforms import nn
from fxforms.nn import functional as F


class EmbeddingClassifier(nn.Module):
    """Classifies token ids `(..., length)` by the mean of their vectors."""

    def __init__(self, vocabulary=1000, width=16, num_classes=2):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.hidden = nn.Linear(width, width)
        self.output = nn.Linear(width, num_classes)

    def forward(self, tokens):
        return self.output(F.relu(self.hidden(self.embedding(tokens).mean(-2))))


class SmallCNN(nn.Module):
    """Two convolutions and two dense layers, for images `(..., 1, size, size)`."""

    def __init__(self, size=28, width=32, num_classes=10):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, width, 3),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(-3),
        )
        self.hidden = nn.Linear(2 * width * ((size - 4) // 2) ** 2, 4 * width)
        self.output = nn.Linear(4 * width, num_classes)

    def forward(self, images):
        return self.output(F.relu(self.hidden(self.features(images))))
