"""LoRA (arXiv 2106.09685): a product's weight stays as it is, and a low-rank change is learned."""

from torch import Tensor, nn

from evorl.policy.product import Product

RANK = 32


class Adapted(nn.Module):
    def __init__(self, base: Product) -> None:
        super().__init__()
        self.base, device = base.requires_grad_(False), base.weight.device
        self.narrow = Product(base.in_features, RANK, bias=False, device=device)
        self.widen = Product(RANK, base.out_features, bias=False, device=device)
        nn.init.zeros_(self.widen.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.base(inputs) + self.widen(self.narrow(inputs))
        return outputs


def add_adapters(model: nn.Module) -> None:
    for module in list(model.modules()):
        for name, layer in list(module.named_children()):
            if isinstance(layer, Product):
                setattr(module, name, Adapted(layer))


def merged(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights of a model with no adapters, which computes the same."""
    plain = dict(weights)
    for layer in (
        it.removesuffix(".widen.weight") for it in weights if it.endswith(".widen.weight")
    ):
        factors = plain.pop(f"{layer}.widen.weight"), plain.pop(f"{layer}.narrow.weight")
        plain[f"{layer}.base.weight"].addmm_(*factors)
    return {name.replace(".base.", "."): weight for name, weight in plain.items()}
