"""Plots of results."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rover_lab.experiment.result import Result, Round, miou


def plot_run(result: Result, file: Path) -> None:
    """Each class's IoU after every round, and what the rounds cost."""
    figure = new_figure(3)
    classes, link, work = figure.axes
    rounds, at = result.rounds, range(len(result.rounds))
    for name in result.val:
        classes.plot([each.iou.get(name, float("nan")) for each in rounds], marker=".", label=_plain(name))
    classes.plot([miou(each.iou) for each in rounds], color="black", linewidth=2, label="mIoU")
    classes.set(ylim=(0, 100), ylabel="IoU on a sample of val")
    for field in ("sent", "received"):
        link.plot(at, list(accumulate(getattr(each, field) / 1e6 for each in rounds)), label=field)
    link.set_ylabel("MB so far, all rovers")
    for label, field in (("rovers", "rover_seconds"), ("edge", "edge_seconds")):
        work.plot(at, list(accumulate(getattr(each, field) for each in rounds)), label=label)
    work.set_ylabel("CPU seconds so far")
    for axes in figure.axes:
        _mark_tasks(axes, rounds)
    figure.suptitle(_plain(result.run.name))
    figure.savefig(file)


def plot_methods(results: Mapping[str, Result], file: Path) -> None:
    """mIoU over the classes taught so far, for runs of the same schedule and rounds."""
    figure = new_figure(1)
    axes = figure.axes[0]
    for label, result in results.items():
        axes.plot([miou(each.iou) for each in _without_recovery(result.rounds)], marker=".", label=label)
    axes.set_ylabel("mIoU on a sample of val")
    _mark_tasks(axes, _without_recovery(next(iter(results.values())).rounds))
    figure.set_figwidth(9.5)
    axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(file)


def new_figure(panels: int) -> Figure:
    figure = Figure((3 + 3.5 * panels, 3.8), dpi=90, layout="constrained")
    for axes in figure.subplots(1, panels, squeeze=False)[0]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    return figure


def _without_recovery(rounds: Sequence[Round]) -> list[Round]:
    return [each for each in rounds if each.kind != "recovery"]


def _mark_tasks(axes: Axes, rounds: Sequence[Round]) -> None:
    for at in range(1, len(rounds)):
        if rounds[at].task != rounds[at - 1].task:
            axes.axvline(at - 0.5, color="grey", linestyle=":", linewidth=1)
    axes.set_xlabel("teach or round (dotted: a new task)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False, fontsize="small", ncols=1 + len(axes.lines) // 14)


def _plain(text: str) -> str:
    """Matplotlib reads what lies between dollar signs as mathematics."""
    return text.replace("$", r"\$")
