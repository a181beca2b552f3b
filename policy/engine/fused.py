"""The layer's operations on the kernels, for a batch of one. Weights get no gradient."""

from torch import Tensor

from evorl.policy.engine.attention import Attention
from evorl.policy.engine.products import PairedProduct
from evorl.policy.engine.residual import AddAndNorm
from evorl.policy.operations import Modulation, Operations, Rotation
from evorl.policy.product import Product


class Fused(Operations):
    def heads(self, normed: Tensor, layer: Product, rotation: Rotation) -> Tensor:
        heads: Tensor = PairedProduct.apply(
            _rows(normed).type_as(layer.weight), layer.weight, *rotation
        )
        return heads.view(1, len(heads), -1, 2 * rotation.cos.shape[-1])

    def attention(self, heads: Tensor, cached: Tensor | None, visible: Tensor) -> Tensor:
        cached = heads[:, :0] if cached is None else cached
        attended: Tensor = Attention.apply(_rows(heads), _rows(cached), _rows(visible))
        return attended.view(1, heads.shape[1], -1)

    def gated(self, normed: Tensor, layer: Product) -> Tensor:
        hidden: Tensor = PairedProduct.apply(
            _rows(normed).type_as(layer.weight), layer.weight, None, None
        )
        return hidden.unsqueeze(0)

    def add_and_norm(
        self, tokens: Tensor, inputs: Tensor, layer: Product, gate: Tensor | None, then: Modulation
    ) -> tuple[Tensor, Tensor]:
        added, normed = AddAndNorm.apply(
            _rows(tokens), _rows(inputs), layer.weight, gate, then.scale, then.shift
        )
        return added.unsqueeze(0), normed.unsqueeze(0)


def _rows(batch: Tensor) -> Tensor:
    """A view both ways. Indexing would cost two more launches in the backward pass."""
    return batch.view(batch.shape[1:])
