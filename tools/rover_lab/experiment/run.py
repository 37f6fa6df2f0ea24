"""What one run is: its settings, and the methods and presets that fill them in."""

import difflib
import json
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, ValidationError

from edge_server.policy import Policy
from fleet_link.service.settings import Section
from rover_models.recipe import Recipe

Method = Literal["lsr", "closed-form", "finetune", "uniform", "plop", "fbl", "joint"]
Trial = Literal["tasks", "layers", "recovery", "few", "alone", "earth", "month", "strip", "unknown"]
Size = Annotated[int, Field(ge=0, le=100_000)]

REFERENCE_FLEET = 4  # every fleet takes as many steps a round as this many rovers would
MAX_RUNS = 10_000


class Distillation(Section):
    """The weights of PLOP's and FBL's terms, beside cross-entropy."""

    pod: float = Field(1.0, ge=0)
    relation: float = Field(0.5, ge=0)


# A method is the product with some of it switched off.
_NO_GENERATORS: dict[str, Any] = {"generators": (0, 0, 0)}
_WITHOUT_OURS: dict[str, Any] = _NO_GENERATORS | {
    **dict.fromkeys(("rehearsal", "balance", "caution", "replay", "pseudo_labels", "gas", "pas"), 0),
    **dict.fromkeys(("closed_form", "gate", "recovery"), False),
    # The best for FBL on val. Its new rows start from nothing, and so need a higher rate than ours.
    **{"shallow_rate": 3e-4, "deep_rate": 1e-3, "head_rate": 2e-3, "classifier_rate": 5e-3},
}
PUBLISHED: tuple[Method, ...] = ("finetune", "plop", "fbl")
METHODS: dict[Method, dict[str, Any]] = {
    "lsr": {},
    "closed-form": {"min_rounds": 0, "max_rounds": 0},
    "uniform": _NO_GENERATORS,
    **dict.fromkeys(PUBLISHED, _WITHOUT_OURS),
    "joint": {},
}
PRESETS: dict[str, dict[str, Any]] = {
    # Section VI-E of the paper.
    "paper": {"schedule": "1-1-1-1", "rovers": 4, "beta": 0.1, "frames": 2000, "buffers": [50], "rounds": 3}
    | {"epochs": 8, "batch": 2, "rehearsal": 1, "optimiser": "sgd"}
    | dict.fromkeys(("shallow_rate", "deep_rate", "head_rate", "classifier_rate"), 1e-3),
}


class Run(Section):
    trial: Trial = Field("tasks", description="What is measured.")
    data: str = Field("ai4mars256", description="The data set's folder, inside the studies' `--data`.")
    model: str = Field("base", description="The bundle to start from.")
    method: Method = "lsr"
    seed: int = Field(42, ge=0, lt=2**31)
    schedule: str = "2-1"
    frames: int = Field(2000, ge=1)
    rovers: int = Field(4, ge=1, le=1000)
    beta: float = Field(0.1, gt=0)
    by_site: bool = Field(False, description="Give each rover whole sites, not Dirichlet shares.")
    labels: Literal["task", "known"] = Field("task", description="Which classes a frame is labelled for.")
    buffers: tuple[Size, ...] = Field(
        (50,), min_length=1, description="Exemplars a rover, repeated as needed."
    )
    rounds: Size | None = Field(2, description="Rounds a task. `null` lets the fleet rest by itself.")
    epochs: int | None = Field(None, ge=1, description="Passes over its frames a round, in place of `steps`.")
    absent: bool = Field(False, description="One rover holds the last task but one, and misses the last.")
    curve_frames: int = Field(48, ge=1, description="Frames of val that are scored after each round.")

    other: str = Field("camvid", description="earth, unknown: the folder of unfamiliar ground.")
    shots: int = Field(5, ge=1, description="Few labels: painted frames a class.")
    strokes: float = Field(1, gt=0, le=1, description="Few labels: the share of labelled pixels painted.")
    unlabelled: Size = Field(0, description="Few labels: frames without labels.")
    width: float = Field(2, gt=0, le=40, description="strip: its width in centimetres.")
    damage: Literal["reset", "forget"] = Field("reset", description="recovery: what befell the classifier.")
    way: Literal["rkr", "closed-form", "head", "lora", "retrain"] = Field(
        "rkr", description="recovery: the cure."
    )
    cure_rate: float = Field(0.002, gt=0, description="recovery: Adam's rate for the classifier.")

    overrides: dict[str, JsonValue] = Field({}, description="Fields of the policy, recipe and distillation.")

    @property
    def name(self) -> str:
        """Its settings that are not the defaults, as `parse` reads them."""
        values = self.model_dump(mode="json", exclude_defaults=True, exclude={"overrides"})
        values |= sorted(self.overrides.items())
        return " ".join(f"{key}={_text(value)}" for key, value in values.items()) or "method=lsr"

    @property
    def distillation(self) -> Distillation:
        return Distillation(**_fields_of(Distillation, self.overrides))

    def policy(self, tasks_pooled: int = 1) -> Policy:
        """The product's policy, under the method and then the overrides."""
        fixed = {} if self.rounds is None else {"min_rounds": self.rounds, "max_rounds": self.rounds}
        values = fixed | METHODS[self.method] | self.overrides
        recipe = Recipe(**_fields_of(Recipe, values))
        steps = max(1, round(recipe.steps * tasks_pooled * REFERENCE_FLEET / self.rovers))
        if self.trial in ("tasks", "layers"):
            recipe = recipe.model_copy(update={"steps": steps})
        return Policy(**_fields_of(Policy, values), recipe=recipe)


_OWN = set(Run.model_fields) - {"overrides"}
_OVERRIDABLE = {*Recipe.model_fields, *Policy.model_fields, *Distillation.model_fields} - {"recipe"}


def make_run(values: Mapping[str, Any]) -> Run:
    """A run from one flat table of its own fields, the policy's and the recipe's, and perhaps `preset`."""
    values = dict(values)
    if preset := values.pop("preset", None):
        if not isinstance(preset, str) or preset not in PRESETS:
            raise ValueError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
        values = PRESETS[preset] | values
    for key in values.keys() - _OWN - _OVERRIDABLE:
        nearest = difflib.get_close_matches(key, [*_OWN, *_OVERRIDABLE], n=1, cutoff=0)[0]
        raise ValueError(f"{key!r} is not a setting; did you mean {nearest!r}?")
    if isinstance(values.get("buffers"), int):
        values["buffers"] = [values["buffers"]]
    own = {key: value for key, value in values.items() if key in _OWN}
    own |= {key: str(own[key]) for key in ("schedule", "data", "other", "model") if key in own}
    try:
        run = Run(**own, overrides={key: value for key, value in values.items() if key not in _OWN})
        run.policy(), run.distillation
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{problem['loc'][0]} = {problem['input']!r}: {problem['msg']}") from None
    return run


def parse(pairs: Iterable[str]) -> dict[str, Any]:
    """`key=value` words as a table. A value is JSON or plain text, and commas make a list."""
    values = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals and text):
            raise ValueError(f"{pair!r} is not a setting; write it as key=value")
        try:
            values[key] = json.loads(f"[{text}]" if "," in text and text[0] != "[" else text)
        except ValueError:
            values[key] = text
    return values


def expand(line: str, *more: str) -> list[Run]:
    """The runs of a line of settings, where `seed=1|2` stands for each value in turn. Later words win."""
    choices, count = [], 1
    for word in (*line.split(), *more):
        key, equals, text = word.partition("=")
        choices.append([key + equals + each for each in text.split("|")])
        if (count := count * len(choices[-1])) > MAX_RUNS:
            raise ValueError(f"that is over the limit of {MAX_RUNS} runs")
    return [make_run(parse(pairs)) for pairs in product(*choices)]


def _fields_of(model: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in model.model_fields}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value)
