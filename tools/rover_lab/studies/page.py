"""The results page. People write its prose; what lies between its marks is written from stored results."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import get_args

from rover_lab.experiment.plots import new_figure, plot_methods, plot_run
from rover_lab.experiment.result import Result
from rover_lab.studies import catalogue as lines
from rover_lab.studies import targets
from rover_lab.studies.catalogue import FLEETS
from rover_lab.studies.record import NOT_RUN, Measure, Record, number, table
from rover_models.architecture import Group
from rover_models.files import write_atomic

PLACE = re.compile(r"(<!-- results: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
CONDITIONS = ("schedule", "rovers", "beta", "buffers", "sites", "labels", "absent")
WAYS = dict(
    zip(lines.WAYS, ("RKR", "Closed form alone", "Head fine-tuning", "LoRA", "Retraining"), strict=True)
)
DAMAGES = {"reset": "Classifier re-initialised", "forget": "Trained on big rock only"}


def write_page(page: Path, files: Sequence[Path]) -> None:
    """Plots go to a folder beside the page, of the page's name."""
    record, text = Record(files), page.read_text(encoding="utf-8")
    if not PLACE.search(text):
        raise ValueError(
            f"{page} has no place for a table, such as <!-- results: methods --> and <!-- end -->"
        )

    def fill(place: re.Match[str]) -> str:
        if place[2] not in TABLES:
            raise ValueError(f"{page}: there is no table {place[2]!r}; choose from {', '.join(TABLES)}")
        return f"{place[1]}{TABLES[place[2]](record)}\n{place[3]}"

    write_atomic(page, PLACE.sub(fill, text).encode())
    folder = page.with_suffix("")
    folder.mkdir(exist_ok=True)
    methods = {
        name.replace("`", ""): found[0]
        for name, line in FLEETS["methods"].items()
        if (found := record.of(line))
    }
    if "lsr" in methods:
        plot_run(methods["lsr"], folder / "rounds.png")
        plot_methods(
            {name: methods[name] for name in methods if name not in ("joint", "closed-form")},
            folder / "methods.png",
        )
    _plot_recovery(record, folder / "recovery.png")


def _classes(record: Record, rows: Mapping[str, str], split: str) -> list[str]:
    found = (each for line in rows.values() for each in record.of(line))
    return list(dict.fromkeys(name for each in found for name in getattr(each, split)))


def _iou(split: str, name: str) -> Measure:
    return lambda result: getattr(result, split).get(name, math.nan)


def _scores(record: Record, rows: Mapping[str, str], split: str, more: Mapping[str, Measure]) -> str:
    """A row for each line: its mIoU on a split, each class's IoU, and any further figures."""
    columns = {name: _iou(split, name) for name in _classes(record, rows, split)} | dict(more)
    body = (
        [label, record.cell(line, split), *(number(record.mean(line, each)) for each in columns.values())]
        for label, line in rows.items()
    )
    return table(["", f"{split} mIoU", *columns], body)


_ON_TEST: dict[str, Measure] = {"test mIoU": "test", "test without big rock": targets.common_classes}


def _costs(record: Record) -> str:
    def total(field: str, unit: float) -> Callable[[Result], float]:
        return lambda result: sum(getattr(each, field) for each in result.rounds) / unit

    columns = {
        "Steps": total("steps", 1),
        "MB sent": total("sent", 1e6),
        "MB received": total("received", 1e6),
        "Rovers' CPU s": total("rover_seconds", 1),
        "Edge's CPU s": total("edge_seconds", 1),
    }
    rows = []
    for label, line in FLEETS["methods"].items():
        rounds = [each for result in record.of(line) for each in result.rounds if each.kind != "teach"]
        winners = Counter(each.winner or "none" for each in rounds).most_common()
        figures = [number(record.mean(line, each)).removesuffix(".0") for each in columns.values()]
        rows.append([label, *figures, ", ".join(f"{name} {count}" for name, count in winners)])
    return table(["", *columns, "Winners of rounds and recoveries"], rows)


def _layers(record: Record) -> str:
    if not (found := record.of(lines.LAYERS)):
        return NOT_RUN
    figures, tasks = found[0].figures, range(2, len(found[0].tasks) + 1)
    last = {group: figures[f"{group} {tasks[-1]}"] for group in get_args(Group)}
    whole = sum(map(abs, last.values())) or math.nan
    rows = (
        [group, *(number(figures[f"{group} {task}"], "+") for task in tasks), number(-100 * change / whole)]
        for group, change in last.items()
    )
    return table(
        [f"From {figures['first']:.1f} mIoU", *(f"After task {task}" for task in tasks), "Share, %"], rows
    )


def _recovery(record: Record) -> str:
    rows = []
    for way, label in WAYS.items():
        rows.append([label])
        for damage in DAMAGES:
            if not (best := targets.best_cure(record, damage, way)):
                rows[-1] += [NOT_RUN, ""]
                continue
            steps, curve = targets.steps_to_recover(best), targets.curve(best)
            never = f"over {max(curve)}" if max(curve) else "never"
            rows[-1] += [
                never if math.isinf(steps) else str(steps),
                f"{curve[0]:.1f}, {max(curve.values()):.1f}",
            ]
    return table(
        ["", *(head for name in DAMAGES.values() for head in (f"{name}: steps", "mIoU at 0, best"))], rows
    )


def _plot_recovery(record: Record, file: Path) -> None:
    figure = new_figure(len(DAMAGES))
    for axes, (damage, title) in zip(figure.axes, DAMAGES.items(), strict=True):
        cures = {
            label: best for way, label in WAYS.items() if (best := targets.best_cure(record, damage, way))
        }
        if not cures:
            return
        for label, best in cures.items():
            axes.plot(*zip(*targets.curve(best).items(), strict=True), marker="o", markersize=4, label=label)
        goal = targets.RECOVERED * next(iter(cures.values())).figures["sound"]
        axes.axhline(goal, color="grey", linestyle=":", label="95 % of the sound model")
        axes.set_xscale("symlog", linthresh=2)
        axes.set_xticks(sorted({steps for best in cures.values() for steps in targets.curve(best)}))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=title, xlabel="steps", ylabel="mIoU on a sample of val")
        axes.legend(frameon=False, fontsize="small")
    figure.savefig(file)


def _month(record: Record) -> str:
    rows = (
        [
            f"{light.capitalize()} light",
            *(record.cell(lines.MONTH, f"{light} light {when}") for when in ("before", "after")),
        ]
        for light in ("old", "new")
    )
    return table(["val mIoU", "Before painting", "After"], rows)


def _strip(record: Record) -> str:
    rows = (
        [
            f"{width:g} cm",
            *(record.cell(f"{lines.STRIP} width={width}", name) for name in ("found", "marked")),
        ]
        for width in lines.WIDTHS
    )
    return table(["Width", "Frames where found, %", "Strip marked, %"], rows)


def _unknown(record: Record) -> str:
    rows = [["`mars` on val's labelled pixels", record.cell(lines.UNKNOWN, "known")]]
    for name, line in lines.OTHER_WORLDS.items():
        rows += [[f"`mars` on {name} in {tone}", record.cell(line, tone)] for tone in ("grey", "colour")]
    for result in record.of(lines.ALONE)[:1]:
        rows += [
            [f"{name} alone from five frames, on val's {name}", record.cell(lines.ALONE, name)]
            for name in result.figures
        ]
    return table(["", "Unknown, %"], rows)


def _provenance(record: Record) -> str:
    origins = Counter(
        (f"`{made.commit}`", f"`{each.run.model}` `{made.bundle[:8]}`", made.processor, made.device)
        for each in record.results.values()
        if (made := each.provenance)
    )
    rows = ([str(count), *origin] for origin, count in origins.most_common())
    return table(["Runs", "Commit", "From", "INT8 on", "Training on"], rows)


TABLES: dict[str, Callable[[Record], str]] = {
    "fleet-targets": targets.fleet_targets,
    "teaching-targets": targets.teaching_targets,
    "methods": lambda record: _scores(record, FLEETS["methods"], "val", {"Forgetting": "forgetting"}),
    "methods-test": lambda record: _scores(
        record, FLEETS["methods"], "test", {"Without big rock": targets.common_classes}
    ),
    "costs": _costs,
    "conditions": lambda record: _scores(
        record, {k: v for name in CONDITIONS for k, v in FLEETS[name].items()}, "val", _ON_TEST
    ),
    "generators": lambda record: _scores(record, FLEETS["generators"], "val", _ON_TEST),
    "camvid": lambda record: _scores(record, FLEETS["camvid"], "val", {}),
    "layers": _layers,
    "recovery": _recovery,
    "few-labels": lambda record: _scores(record, lines.FEW_LABELS, "val", _ON_TEST),
    "earth": lambda record: _scores(
        record,
        {"From `mars`": lines.EARTH},
        "val",
        {"Mars before": "home before", "Mars after": "home after"},
    ),
    "month": _month,
    "strip": _strip,
    "unknown": _unknown,
    "provenance": _provenance,
}
