"""SigLIP's vision transformer."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from evorl.policy.config import VisionConfig
from evorl.policy.product import Product

NORM_EPSILON = 1e-6


class VisionBlock(nn.Module):
    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        self._heads = config.heads
        self.attention_norm = nn.LayerNorm(config.width, NORM_EPSILON)
        self.qkv = Product(config.width, 3 * config.width)
        self.out = Product(config.width, config.width)
        self.mlp_norm = nn.LayerNorm(config.width, NORM_EPSILON)
        self.up = Product(config.width, config.mlp_width)
        self.down = Product(config.mlp_width, config.width)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, self._heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        hidden = functional.gelu(self.up(self.mlp_norm(tokens)), approximate="tanh")
        output: Tensor = tokens + self.down(hidden)
        return output


class VisionEncoder(nn.Module):
    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        self.stem = nn.Sequential()
        channels, patch_px = 3, config.patch_px
        for more in config.stem_channels:
            self.stem.extend([nn.Conv2d(channels, more, 3, stride=2, padding=1), nn.GELU()])
            channels, patch_px = more, patch_px // 2
        self.patches = nn.Conv2d(channels, config.width, patch_px, stride=patch_px)
        patch_count = (config.image_px // config.patch_px) ** 2
        self.positions = nn.Parameter(torch.empty(patch_count, config.width))
        nn.init.normal_(self.positions, std=config.width**-0.5)
        self.blocks = nn.Sequential(*(VisionBlock(config) for _ in range(config.depth)))
        self.norm = nn.LayerNorm(config.width, NORM_EPSILON)
        for layer in (*self.stem, self.patches):
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, images: Tensor) -> Tensor:
        """(images, height, width, 3) to (images, patches, width)."""
        tokens = (
            self.patches(self.stem(pixels_of(images))).flatten(2).transpose(1, 2) + self.positions
        )
        output: Tensor = self.norm(self.blocks(tokens))
        return output


def pixels_of(images: Tensor) -> Tensor:
    """From 0..255 with the colours last, to SigLIP's −1..1 with the colours first."""
    return images.permute(0, 3, 1, 2).float() / 127.5 - 1
