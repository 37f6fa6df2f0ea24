"""The network, described once as a table of layers. The torch module and the INT8 graph both read it."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rover_models.frames import SIZE

IMAGE = "image"
SURROUNDINGS = "around"  # the layer, if there is one, that holds the mean of the ground around each cell
COARSE = 16  # cells a side of the trunk's features, as the classifier reads them
FINE = 64  # cells a side of the decoder's features
MAX_FEATURES = 2048
MAX_WEIGHTS = 30_000_000

Group = Literal["shallow", "deep", "head"]
Op = Literal["conv", "add", "concat", "average", "upsample"]


class Layer(BaseModel):
    """One operation. BatchNorm is folded into the convolutions, and `add` ends in a ReLU."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Annotated[str, Field(pattern=r"^[a-z0-9_]{1,40}$")]
    op: Op
    inputs: Annotated[tuple[str, ...], Field(min_length=1, max_length=8)]
    group: Group
    channels: Annotated[int, Field(ge=1, le=2048)]
    size: Annotated[int, Field(ge=1, le=SIZE // 2)]  # cells a side of the output
    kernel: Literal[1, 3, 7] = 1
    dilation: Annotated[int, Field(ge=1, le=18)] = 1
    relu: bool = True

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel // 2)


class Architecture(BaseModel):
    """Layers in running order, and those that the classifier reads."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    layers: Annotated[tuple[Layer, ...], Field(max_length=256)]
    coarse: Annotated[tuple[str, ...], Field(min_length=1, max_length=16)]
    fine: str

    @cached_property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """(channels, cells a side) of the image and of each layer's output."""
        return {IMAGE: (3, SIZE)} | {layer.name: (layer.channels, layer.size) for layer in self.layers}

    @cached_property
    def convs(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.op == "conv")

    @cached_property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for conv in self.convs:
            reads = self.shapes[conv.inputs[0]][0]
            shapes[f"{conv.name}.weight"] = (conv.channels, reads, conv.kernel, conv.kernel)
            shapes[f"{conv.name}.bias"] = (conv.channels,)
        return shapes

    @property
    def coarse_width(self) -> int:
        return sum(self.shapes[name][0] for name in self.coarse)

    @property
    def width(self) -> int:
        """Features that the classifier reads: the coarse ones, then the decoder's."""
        return self.coarse_width + self.shapes[self.fine][0]

    def stride(self, layer: Layer) -> int:
        return self.shapes[layer.inputs[0]][1] // layer.size

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        known = {IMAGE}
        for layer in self.layers:
            if layer.name in known or not known.issuperset(layer.inputs) or not self._shapes_agree(layer):
                raise ValueError(f"layer {layer.name} does not fit its inputs")
            known.add(layer.name)
        sizes = [self.shapes.get(name, (0, 0))[1] for name in (*self.coarse, self.fine)]
        if sizes != [COARSE] * len(self.coarse) + [FINE]:
            raise ValueError(f"the classifier must read layers of {COARSE} and {FINE} cells a side")
        weights = sum(c.channels * self.shapes[c.inputs[0]][0] * c.kernel**2 for c in self.convs)
        if self.width > MAX_FEATURES or weights > MAX_WEIGHTS:
            raise ValueError(f"over the limit of {MAX_FEATURES} features or {MAX_WEIGHTS} weights")
        return self

    def _shapes_agree(self, layer: Layer) -> bool:
        channels, sizes = zip(*(self.shapes[name] for name in layer.inputs), strict=True)
        if layer.op == "concat":
            return sum(channels) == layer.channels and set(sizes) == {layer.size}
        if layer.op == "add":
            return channels == (layer.channels,) * 2 and set(sizes) == {layer.size}
        larger, smaller = (layer.size, sizes[0]) if layer.op == "upsample" else (sizes[0], layer.size)
        keeps_channels = layer.op == "conv" or channels[0] == layer.channels
        return len(sizes) == 1 and larger % smaller == 0 and keeps_channels
