"""The product's coordinator and rovers in one process, with no link and a clock that stands still."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edge_server.coordinator import Coordinator
from edge_server.policy import Policy
from edge_server.records import Event
from edge_server.registry import FILE, Registry
from fleet_link.protocol import Exchange, Model, Weights
from rover_agent import answers, trainer
from rover_agent.learner import Learner
from rover_agent.store import Store
from rover_lab.experiment.run import Run
from rover_models.bundle import Bundle
from rover_models.classes import find_class, new_class
from rover_models.recipe import Recipe
from rover_models.training.local import Objective

LEARNING = ("teach", "round", "recovery")


@dataclass
class Cost:
    sent: int = 0  # bytes of messages and blobs, without MQTT's and TLS's framing
    received: int = 0
    steps: int = 0
    rover_seconds: float = 0
    edge_seconds: float = 0


class Rover:
    def __init__(self, name: str, folder: Path, buffer_size: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.name, self.buffer_size = name, buffer_size
        self.store = Store(folder)
        self.learner = Learner(self.store)
        self.online = True
        self.blobs: set[str] = set()  # that it has


class SimulatedFleet:
    """All its state is in `folder`, so one made there again goes on from the last finished exchange."""

    def __init__(
        self, folder: Path, start: Bundle, classes: Sequence[str], run: Run, policy: Policy, device: str
    ) -> None:
        edge = folder / "edge"
        made = (edge / FILE).exists()
        self.registry = Registry(edge) if made else Registry.create(edge, with_classes(start, classes))
        self.edge = Coordinator(self.registry, policy)
        self.rovers = [
            Rover(f"rover{at:03}", folder / f"rover{at:03}", run.buffers[at % len(run.buffers)])
            for at in range(run.rovers)
        ]
        self.objective: Callable[[Rover, Exchange], Objective | None] = lambda rover, exchange: None
        self._run, self._policy, self._device = run, policy, device
        self._cost, self._turn = Cost(), 0
        self._heard = max((event.id for event in self.registry.history()), default=0)
        for rover in self.rovers:
            rover.store.adopt(self.edge.plan.classes)
            rover.blobs.add(self.edge.plan.model.weights.network)

    @property
    def live(self) -> Bundle:
        return self.registry.live

    @property
    def _online(self) -> list[Rover]:
        return [rover for rover in self.rovers if rover.online]

    def close(self) -> None:
        for rover in self.rovers:
            rover.store.close()
        self.registry.close()

    def learn(self) -> Iterator[tuple[Event, Cost]]:
        """Until the fleet rests: the edge's record of each teach, round and recovery, and its cost."""
        while True:
            moved = self._edge_turn()
            for event in self.registry.history(after=self._heard):
                self._heard = event.id
                if event.kind in LEARNING:
                    cost, self._cost = self._cost, Cost()
                    yield event, cost
            if self.edge.fault or not (self._rovers_turn() or moved):
                break
        if self.edge.state != "resting" or self.edge.fault:
            raise ValueError(f"the simulated fleet is held up: {self.edge.fault or self.edge.state}")

    def rest(self) -> Bundle:
        for _ in self.learn():
            pass
        return self.live

    def put_live(self, bundle: Bundle, reason: str) -> None:
        """In place of the live model, whose weights it has. The next round starts from it."""
        live = self.registry.model(self.registry.live_version)
        self.edge.pause()
        self.registry.add_model(bundle, reason, live.weights, live.iou)
        self.edge.resume()

    def _edge_turn(self) -> bool:
        """Whether the plan has changed."""
        self._turn += 1
        started, before = time.process_time(), self.edge.plan
        for rover in self.rovers:
            self.edge.presence(rover.name, rover.online)
        for rover in self._online:
            facts = {"session": "simulated", "sequence": self._turn, "can_train": True, "model": None}
            self.edge.hear(rover.name, answers.holdings(rover.store, buffer_size=rover.buffer_size, **facts))
        self.edge.advance(0)
        self._cost.edge_seconds += time.process_time() - started
        for name, heard in self.edge.fleet.rovers.items():
            for kind, cause in heard.faults.items():
                # A fleet would go on without that answer, but figures from such a run would mislead.
                raise ValueError(f"the edge turned down {name}'s answer to {kind}: {cause}")
        return self.edge.plan != before

    def _rovers_turn(self) -> bool:
        """Whether any had something to do."""
        plan, worked = self.edge.plan, False
        exchange = plan.exchange or plan.training
        for rover in self._online:
            started = time.process_time()
            self._download(rover, [plan.model], plan.model.weights)
            worked |= self._settle(rover)
            if exchange and rover.name in exchange.rovers:
                self._answer(rover, exchange)
                worked = True
            self._cost.rover_seconds += time.process_time() - started
        return worked

    def _settle(self, rover: Rover) -> bool:
        settle = self.edge.settles.get(rover.name)
        if not settle or rover.store.fact("settled") == settle.revision:
            return False
        return rover.learner.settle(self.live.network, settle.revision, settle.boosts, rover.buffer_size)

    def _answer(self, rover: Rover, exchange: Exchange) -> None:
        blobs = self.registry.blobs
        self._download(rover, exchange.models, exchange.weights)
        if exchange.kind == "train":
            exchange = self._with_steps(rover, exchange)
            objective = self.objective(rover, exchange)
            reply = trainer.train(
                rover.learner, blobs, exchange, device=self._device, objective=objective, name=rover.name
            )
            self._cost.steps += exchange.steps.get(rover.name, Recipe.model_validate(exchange.recipe).steps)
        else:
            reply = answers.answer(rover.learner, blobs, exchange)
        self._cost.received += len(exchange.model_dump_json())
        self._cost.sent += len(reply.model_dump_json()) + self._size(reply.blob)
        self.edge.hear(rover.name, reply)

    def _with_steps(self, rover: Rover, exchange: Exchange) -> Exchange:
        """A round costs the fleet the same steps under every method, however many rovers sit it out."""
        recipe = self._policy.recipe
        if self._run.epochs:
            counts = rover.store.counts()
            steps = -(-self._run.epochs * (counts["new"] + counts["buffer"]) // recipe.batch)
        elif exchange.recipe["exemplars_only"]:
            return exchange
        else:
            shares = {name: exchange.steps.get(name, 1) for name in exchange.rovers}
            steps = max(1, round(recipe.steps * len(self.rovers) * shares[rover.name] / sum(shares.values())))
        return exchange.model_copy(update={"steps": {rover.name: steps}})

    def _download(self, rover: Rover, models: Sequence[Model], weights: Weights) -> None:
        """Count what a rover would pull: a change where it has the parent, or else the whole network."""
        wanted = {digest for model in models for digest in (model.moments, model.head) if digest}
        networks = [weights, *(model.weights for model in models)]
        for each in networks:
            if each.network not in rover.blobs:
                wanted.add(each.change if each.change and each.parent in rover.blobs else each.network)
        self._cost.received += sum(map(self._size, wanted - rover.blobs))
        rover.blobs |= wanted | {each.network for each in networks}

    def _size(self, digest: str | None) -> int:
        return self.registry.blobs.path(digest).stat().st_size if digest else 0


def with_classes(bundle: Bundle, names: Sequence[str]) -> Bundle:
    """Keys are random in the field. Here they are numbered, so that a seed gives the same bits each time."""
    table = list(bundle.classes)
    for name in names:
        if not find_class(name, table):
            table.append(new_class(name, table, key=f"lab{len(table):02}"))
    return replace(bundle, classes=tuple(table))
