"""The experiment: a fleet meets a schedule of tasks, one after another."""

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from rover_agent.labelling import add_labels
from rover_lab.experiment.baselines import Distiller, untaught
from rover_lab.experiment.data import iou_on, spaced
from rover_lab.experiment.fleet import SimulatedFleet
from rover_lab.experiment.result import Outcome, Round, forgetting, miou
from rover_lab.experiment.run import PUBLISHED
from rover_lab.experiment.setup import FINAL, Setup
from rover_lab.schedule import Task, site_of, split
from rover_models.bundle import load_bundle
from rover_models.files import write_atomic


def learn_tasks(setup: Setup) -> Outcome:
    run, data, tasks = setup.run, setup.data, _tasks(setup)
    policy = run.policy()
    if run.method == "joint":
        run = run.model_copy(update={"rovers": 1, "buffers": (0,), "absent": False})
        policy, tasks = run.policy(tasks_pooled=len(tasks)), [_pooled(tasks)]
    progress = setup.state / "progress.json"
    done = Outcome.model_validate_json(progress.read_bytes()) if progress.exists() else Outcome()
    curve = spaced(data.val, run.curve_frames)

    with closing(SimulatedFleet(setup.state, setup.start, data.classes, run, policy, setup.device)) as fleet:
        for number, task in list(enumerate(tasks))[len(done.tasks) :]:
            known = data.classes[: task.classes[-1] + 1]
            fleet.rovers[0].online = not (run.absent and number == len(tasks) - 1)
            for rover, frames in zip(fleet.rovers, task.frames, strict=True):
                add_labels(rover.store, data.labels(frames, task.labelled))
            if number and run.method in ("plop", "fbl"):
                teacher = load_bundle(model_after(setup, number - 1))
                fleet.objective = Distiller(teacher, fleet, run, setup.device).objective
            seen, iou = None, {}
            for event, cost in fleet.learn():
                if event.kind == "teach" and run.method in PUBLISHED and not policy.closed_form:
                    fleet.put_live(untaught(fleet.live, task.classes[0]), "New rows start untaught")
                if fleet.live.digest != seen:
                    seen, iou = fleet.live.digest, iou_on(curve, fleet.live, known)
                candidates = {each.name: round(each.miou, 2) for each in event.candidates}
                spent = {name: round(value, 2) for name, value in asdict(cost).items()}
                facts = {"kind": event.kind, "winner": event.winner, "candidates": candidates}
                done.rounds.append(Round(task=number, iou=iou, **facts, **spent))
                write_atomic(progress, done.model_dump_json().encode())
                setup.say(f"task {number + 1} {event.kind:8} mIoU {miou(iou):5.1f}  {event.text}")
            fleet.live.save(model_after(setup, number))
            done.tasks.append(iou_on(data.val, fleet.live, known))
            write_atomic(progress, done.model_dump_json().encode())
        final = fleet.live

    final.save(setup.out / FINAL)
    done.val, done.test = done.tasks[-1], iou_on(data.test, final, data.classes)
    done.figures = {"val": miou(done.val), "forgetting": forgetting(done.tasks)}
    done.figures |= {"test": miou(done.test)} if done.test else {}
    return done


def model_after(setup: Setup, task: int) -> Path:
    return setup.state / f"task{task}.rover"


def _tasks(setup: Setup) -> list[Task]:
    run, data = setup.run, setup.data
    tasks = split(
        data.pixels,
        run.schedule,
        rovers=run.rovers,
        beta=run.beta,
        frames=run.frames,
        seed=run.seed,
        label_known=run.labels == "known",
        sites=[site_of(sample.name) for sample in data.train] if run.by_site else None,
    )
    return _with_absence(tasks) if run.absent else tasks


def _with_absence(tasks: list[Task]) -> list[Task]:
    """The first rover gets all of the last task but one, and the second takes its share of the last."""
    if len(tasks) < 2 or len(tasks[0].frames) < 2:
        raise ValueError("a rover can be absent only with two or more tasks and two or more rovers")
    *earlier, held, last = tasks
    first, second, *others = last.frames
    return [
        *earlier,
        replace(held, frames=(_joined(*held.frames), *[()] * (len(held.frames) - 1))),
        replace(last, frames=((), _joined(first, second), *others)),
    ]


def _pooled(tasks: list[Task]) -> Task:
    classes = _joined(*(task.classes for task in tasks))
    return Task(classes, classes, (_joined(*(frames for task in tasks for frames in task.frames)),))


def _joined(*parts: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(at for part in parts for at in part))
