"""How a rover trains in a round. The edge sends it, so the whole fleet trains alike."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Amount = Annotated[float, Field(ge=0, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    steps: int = Field(40, ge=1, le=100_000, description="Steps that a rover takes in a round.")
    batch: int = Field(2, ge=1, le=32, description="New frames a step, and as many exemplars.")
    frozen_trunk: bool = Field(False, description="Train the head and the classifier alone.")
    exemplars_only: bool = Field(False, description="Leave new frames out, as recovery does.")

    optimiser: Literal["adam", "sgd"] = Field(
        "adam", description="Adam's rates are shares of each channel's size. SGD's are absolute."
    )
    shallow_rate: Share = Field(1e-3, description="Of the stem and the first two stages.")
    deep_rate: Share = Field(3e-3, description="Of the later stages.")
    head_rate: Share = Field(3e-3, description="Of ASPP and the decoder.")
    classifier_rate: Share = Field(2e-4, description="Of the classifier, on whitened features.")

    rehearsal: Amount = Field(1.0, description="λ, the weight of the exemplars' loss. 0: they are not read.")
    generators: tuple[Amount, Amount, Amount] = Field(
        (0.1, 0.3, 1.0), description="α of LSR's shallow, deep and head generators. 0 turns one off."
    )
    balance: Share = Field(1.0, description="Weigh each class as the fleet does, not as the rover has it.")
    logit_adjustment: Amount = Field(0.0, description="Allow for the rover's own class shares.")
    caution: Amount = Field(1.0, description="How much a rover slows down if it has mostly one class.")
    replay: Amount = Field(0.1, description="Weight of features drawn from the fleet's moments.")
    pseudo_labels: Amount = Field(1.0, description="Weight of the model's labels on unlabelled pixels.")
    gas: Amount = Field(0.0, description="σ of GAS, the noise on the classifier.")
    pas: Amount = Field(0.5, description="Weight of PAS, on a rover where most frames have no labels.")
