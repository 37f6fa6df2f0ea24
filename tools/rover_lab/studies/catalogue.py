"""Every study, as lines of settings. A bar separates values that each get a run."""

SEEDS = "seed=42|82|132"
WITH_OURS = "closed_form=true gate=true recovery=true classifier_rate=0.0002"
AVERAGED_ONLY = "closed_form=false gate=false recovery=false"
LAYERS = f"trial=layers method=uniform {AVERAGED_ONLY}"
WAYS = ("rkr", "closed-form", "head", "lora", "retrain")
WIDTHS = (0.25, 0.5, 1, 2, 4, 8)  # centimetres

_TEACH = f"rovers=1 rounds=0 {SEEDS}"
FIVE = f"trial=few {_TEACH}"
STROKES = f"{FIVE} strokes=0.03"
UNLABELLED = f"trial=few rovers=1 rounds=3 unlabelled=500 {SEEDS}"
EARTH = f"trial=earth model=mars {_TEACH}"
MONTH = f"trial=month frames=500 {_TEACH}"
STRIP = f"trial=strip {_TEACH}"
ALONE = f"trial=alone {_TEACH}"
UNKNOWN = "trial=unknown model=mars"
OTHER_WORLDS = {
    "CamVid's val": UNKNOWN,
    "CamVid's train": f"{UNKNOWN} other=camvid/train",
    "RUGD": f"{UNKNOWN} other=rugd",
}


def cure(damage: str, way: str) -> str:
    """The rivals of RKR each try several rates."""
    rates = "" if way in ("rkr", "closed-form") else " cure_rate=0.01|0.05"
    return f"trial=recovery model=mars frames=400 curve_frames=96 damage={damage} way={way}{rates}"


# By study: each row of its table, and the runs behind that row.
FLEETS: dict[str, dict[str, str]] = {
    "methods": {
        "`lsr`": f"method=lsr {SEEDS}",
        "`closed-form`": f"method=closed-form {SEEDS}",
        "`uniform`": f"method=uniform {SEEDS}",
        "`fbl`": f"method=fbl {SEEDS}",
        "`plop`": "method=plop",
        "`finetune`": "method=finetune",
        "`fbl` with our closed form, gate and recovery": f"method=fbl {WITH_OURS}",
        "`plop` with the same": f"method=plop {WITH_OURS}",
        "`joint`": "method=joint",
    },
    "generators": {
        "All three": "method=lsr",
        "Without the shallow one": "generators=0,0.3,1",
        "Without the deep one": "generators=0.1,0,1",
        "Without the head's": "generators=0.1,0.3,0",
        "None": "method=uniform",
        "All three; no closed form, gate or recovery": AVERAGED_ONLY,
        "None; no closed form, gate or recovery": LAYERS,
    },
    "schedule": {"2-1, four rovers, β = 0.1, buffers of 50": "method=lsr", "1-1-1-1": "schedule=1-1-1-1"},
    "rovers": {"30 rovers": "rovers=30"},
    "beta": {f"β = {beta}": f"beta={beta}" for beta in (0.3, 0.5)},
    "buffers": {f"Buffers {mix}": f"buffers={mix}" for mix in ("45,50,55,50", "40,50,60,50", "30,50,70,40")},
    "sites": {"Rovers split by site": "by_site=true"},
    "labels": {"Every known class labelled": "labels=known"},
    "absent": {"Sand's only holder misses the last task": "absent=true"},
    "paper": {"The paper's testbed settings": "preset=paper"},
    "camvid": {
        f"`{name}`": f"data=camvid schedule=5-1 method={name}" for name in ("lsr", "closed-form", "joint")
    },
}
FEW_LABELS = {
    "Teach alone": FIVE,
    "Teach alone, strokes on 3 %": STROKES,
    "Rounds, neither GAS nor PAS": f"{UNLABELLED} gas=0 pas=0",
    "Rounds, GAS alone": f"{UNLABELLED} gas=0.01 pas=0",
    "Rounds, PAS alone, as shipped": UNLABELLED,
    "Rounds, GAS and PAS": f"{UNLABELLED} gas=0.01",
}
STUDIES: dict[str, tuple[str, ...]] = {name: tuple(rows.values()) for name, rows in FLEETS.items()} | {
    "layers": (LAYERS,),
    "recovery": tuple(cure(damage, way) for damage in ("reset", "forget") for way in WAYS),
    "five-frames": (FIVE, STROKES),
    "unlabelled": tuple(line for line in FEW_LABELS.values() if line.startswith(UNLABELLED)),
    "earth": (EARTH,),
    "month": (MONTH,),
    "strip": tuple(f"{STRIP} width={width}" for width in WIDTHS),
    "unknown": (*OTHER_WORLDS.values(), ALONE),
}
