"""Lay out a DeepLabV3+ on a ResNet whose channels and blocks have been pruned to given widths."""

from dataclasses import dataclass
from typing import Any

from rover_models.architecture import COARSE, FINE, IMAGE, SURROUNDINGS, Architecture, Group, Layer, Op


@dataclass(frozen=True)
class Widths:
    """Channels kept. A stage is its output width, then the inner width of each block kept."""

    stem: int
    stages: tuple[tuple[int, ...], ...]
    bottleneck: bool = False  # ResNet-50's blocks, not ResNet-18's
    aspp_branch: int = 32
    aspp: int = 96
    decoder: int = 16


class _Table:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.group: Group = "shallow"

    def add(self, name: str, op: Op, *inputs: Layer, **fields: Any) -> Layer:
        shape = {"channels": inputs[0].channels, "size": inputs[0].size} if inputs else {}
        names = tuple(layer.name for layer in inputs) or (IMAGE,)
        self.layers.append(Layer(name=name, op=op, inputs=names, group=self.group, **(shape | fields)))
        return self.layers[-1]

    def concat(self, name: str, *inputs: Layer) -> Layer:
        return self.add(name, "concat", *inputs, channels=sum(layer.channels for layer in inputs))

    def block(self, name: str, x: Layer, inner: int, out: int, size: int, bottleneck: bool) -> Layer:
        if bottleneck:
            y = self.add(f"{name}_conv1", "conv", x, channels=inner)
            y = self.add(f"{name}_conv2", "conv", y, kernel=3, size=size)
            y = self.add(f"{name}_conv3", "conv", y, channels=out, relu=False)
        else:
            y = self.add(f"{name}_conv1", "conv", x, channels=inner, kernel=3, size=size)
            y = self.add(f"{name}_conv2", "conv", y, channels=out, kernel=3, relu=False)
        if (x.channels, x.size) != (out, size):
            x = self.add(f"{name}_downsample", "conv", x, channels=out, size=size, relu=False)
        return self.add(name, "add", x, y)


def deeplab(widths: Widths) -> Architecture:
    table = _Table()
    # The stem strides by four in one step: ResNet's pass at 128×128 and pooling would be a fifth of a frame.
    x = table.add("stem", "conv", channels=widths.stem, size=FINE, kernel=7)
    stages, coarse = [], []
    for stage, (out, *inners) in enumerate(widths.stages):
        table.group = "shallow" if stage < 2 else "deep"
        for block, inner in enumerate(inners):
            x = table.block(f"layer{stage + 1}_{block}", x, inner, out, FINE >> stage, widths.bottleneck)
        stages.append(x)
        if x.size > COARSE:
            coarse.append(table.add(f"pooled{stage + 1}", "average", x, size=COARSE))
        elif x.size == COARSE:
            coarse.append(x)

    table.group = "head"
    branch = widths.aspp_branch
    whole = table.add("aspp_whole", "conv", table.add("aspp_mean", "average", x, size=1), channels=branch)
    branches = [
        table.add("aspp_point", "conv", x, channels=3 * branch),
        table.add("aspp_near", "conv", x, channels=branch, kernel=3, dilation=max(1, x.size // 4)),
        table.add("aspp_far", "conv", x, channels=branch, kernel=3, dilation=x.size // 2),
        table.add("aspp_spread", "upsample", whole, size=x.size),
    ]
    aspp = table.add("aspp", "conv", table.concat("aspp_all", *branches), channels=widths.aspp)
    context = table.add("context", "upsample", aspp, size=COARSE) if aspp.size < COARSE else aspp

    # Adding two projections equals one projection of their concatenation, and moves half the bytes.
    deep = table.add("decoder_deep", "conv", table.concat("decoder_in", stages[2], context),
                     channels=widths.decoder, relu=False)  # fmt: skip
    skip = table.add("decoder_skip", "conv", stages[0], channels=widths.decoder, relu=False)
    both = table.add("decoder_sum", "add", table.add("decoder_up", "upsample", deep, size=FINE), skip)
    fine = table.add("decoder", "conv", both, kernel=3)
    names = tuple(layer.name for layer in (*coarse, context))
    return Architecture(layers=tuple(table.layers), coarse=names, fine=fine.name)


def with_surroundings(architecture: Architecture) -> Architecture:
    """The classifier also reads the last 16×16 stage, averaged over the ground around each cell.

    This adds no weight. It goes before ASPP's features, so that those which a frozen trunk holds come first.
    """
    *stages, context = architecture.coarse
    table = _Table()
    table.group = "head"
    stage = next(layer for layer in architecture.layers if layer.name == stages[-1])
    table.add(SURROUNDINGS, "upsample", table.add("around_mean", "average", stage, size=4), size=COARSE)
    return Architecture(
        layers=(*architecture.layers, *table.layers),
        coarse=(*stages, SURROUNDINGS, context),
        fine=architecture.fine,
    )
