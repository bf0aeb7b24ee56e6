"""Typical exported architectures. Each takes one input, whose first axis is the batch."""

import torch
from torch import nn


def build_conv_block(
    input_channels, output_channels, size=3, stride=1, groups=1, activation=nn.ReLU
):
    layer = nn.Conv2d(
        input_channels, output_channels, size, stride, size // 2, groups=groups, bias=False
    )
    return nn.Sequential(layer, nn.BatchNorm2d(output_channels), activation())


class Residual(nn.Module):
    def __init__(self, body, shortcut=None, activation=None):
        super().__init__()
        self.body, self.shortcut, self.activation = (
            body,
            shortcut or nn.Identity(),
            activation or nn.Identity(),
        )

    def forward(self, x):
        return self.activation(self.body(x) + self.shortcut(x))


def build_classifier(width):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]


def build_resnet():
    """ResNet-18's layers."""
    layers, input_channels = [build_conv_block(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for width in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = width // input_channels
        body = nn.Sequential(
            build_conv_block(input_channels, width, 3, stride),
            build_conv_block(width, width, activation=nn.Identity),
        )
        shortcut = (
            build_conv_block(input_channels, width, 1, stride, activation=nn.Identity)
            if stride > 1
            else None
        )
        layers.append(Residual(body, shortcut, nn.ReLU()))
        input_channels = width
    return nn.Sequential(*layers, *build_classifier(512))


def build_mobilenet():
    """MobileNetV2's inverted residuals."""
    layers, input_channels = [build_conv_block(3, 16, 3, 2, activation=nn.ReLU6)], 16
    for width, stride in (
        (24, 2),
        (24, 1),
        (32, 2),
        (32, 1),
        (64, 2),
        (64, 1),
        (96, 1),
        (160, 2),
        (160, 1),
    ):
        hidden_channels = 6 * input_channels
        body = nn.Sequential(
            build_conv_block(input_channels, hidden_channels, 1, activation=nn.ReLU6),
            build_conv_block(
                hidden_channels, hidden_channels, 3, stride, hidden_channels, nn.ReLU6
            ),
            build_conv_block(hidden_channels, width, 1, activation=nn.Identity),
        )
        layers.append(Residual(body) if width == input_channels else body)
        input_channels = width
    return nn.Sequential(*layers, *build_classifier(160))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(1000, 256), nn.Embedding(64, 256)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(256, 4, 1024, 0, "gelu", batch_first=True) for _ in range(3)
        )
        self.head = nn.Linear(256, 10)

    def forward(self, x):
        x = self.tokens(x) + self.positions(torch.arange(x.size(1)))
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(32, 64, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(128, 128, batch_first=True)
        self.head = nn.Linear(128, 10)

    def forward(self, x):
        return self.head(self.gru(self.lstm(x)[0])[0][:, -1])


MODELS = {
    "resnet": (build_resnet, lambda batch: torch.randn(batch, 3, 96, 96)),
    "mobilenet": (build_mobilenet, lambda batch: torch.randn(batch, 3, 96, 96)),
    "transformer": (Transformer, lambda batch: torch.randint(1000, (batch, 64))),
    "recurrent": (Recurrent, lambda batch: torch.randn(batch, 32, 32)),
}


class WithLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        y = self.model(x)
        return y, y.sin().mean()


def make_model(name):
    """In inference mode, with statistics and offsets that are not all 0 or 1."""
    torch.manual_seed(0)
    torch.backends.mha.set_fastpath_enabled(False)
    model = WithLoss(MODELS[name][0]()).eval()
    for value in model.state_dict().values():
        if value.dim() == 1:
            value += 0.2 * torch.rand_like(value)
    return model, MODELS[name][1]
