"""Make `base` and `mars`."""

import logging
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save
from torch import Tensor

from rover_lab.weights import lessons, teacher
from rover_lab.weights.distil import Student, distil
from rover_lab.weights.lessons import Lesson, Pictures
from rover_lab.weights.pictures import picture
from rover_models.bundle import Bundle, Lineage
from rover_models.classes import TerrainClass, new_class
from rover_models.classifier import solve
from rover_models.datasets import Dataset, open_dataset
from rover_models.deeplab import Widths, deeplab, with_surroundings
from rover_models.examples import examples_of
from rover_models.files import write_atomic
from rover_models.frames import UNLABELLED, read_frame
from rover_models.moments import measure
from rover_models.network import Network
from rover_models.scoring import calibrated, score
from rover_models.training.export import export
from rover_models.training.local import best_device
from rover_models.training.model import DeepLab
from rover_models.training.pruning import prune

# Pruned to about the same time a frame.
TRUNKS = {
    "resnet18": Widths(32, ((32, 16), (64, 48), (128, 96, 64), (192, 128, 128))),
    "resnet50": Widths(32, ((48, 16), (96, 32, 32), (160, 64, 64, 64), (384, 128, 128)), bottleneck=True),
}
MARS_COSTS = {"soil": 0, "bedrock": 20, "sand": 60, "big_rock": 100}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Build:
    data: Path
    out: Path
    trunk: str
    steps: int
    batch: int
    pictures: int  # generated
    views: int  # that the teacher answers once and for all; at 0 it answers at each step

    def base(self) -> Bundle:
        """Reads no label. It leaves the student in `out`, for `mars` to go on from."""
        student = self._student(prune(_weights(f"timm/{self.trunk}.a1_in1k"), deeplab(TRUNKS[self.trunk])))
        network = self._train("base", student, rate=0.025)
        return Bundle(
            network, lineage=Lineage(reason=f"base: {self.trunk}, distilled for {self.steps} steps")
        )

    def mars(self) -> Bundle:
        student = self._student(DeepLab(deeplab(TRUNKS[self.trunk])))
        student.load_state_dict(load_file(self.out / "base.student"))
        network = self._train("mars", student, rate=0.01)
        train, val = self._split("train"), self._split("val")
        keys, classes = tuple(train.classes), list[TerrainClass]()
        for key in keys:
            classes.append(new_class(key, classes, key).model_copy(update={"cost": MARS_COSTS[key]}))
        moments = measure(network, examples_of(train, keys))
        rows = (value.cpu().numpy() for value in student.classifier.state_dict().values())
        classifier = solve(network, moments).only(keys).with_rows(*rows)
        lineage = Lineage(reason=f"mars: base, trained on AI4MARS for {self.steps} steps")
        bundle = Bundle(network, tuple(classes), classifier, moments, lineage)
        [held_out] = score([bundle], examples_of(val, keys), keys, held_out=True)
        return replace(bundle, classifier=calibrated(classifier, held_out))

    @property
    def _device(self) -> torch.device:
        return torch.device(best_device())

    def _split(self, name: str) -> Dataset:
        dataset = open_dataset(self.data, name)
        if dataset.split != name or list(dataset.classes) != list(MARS_COSTS):
            raise ValueError(
                f"{self.data}: shipped weights are made from AI4MARS alone, split into train and val"
            )
        return dataset

    def _lessons(self, pictures: Pictures, labelled: bool) -> Iterator[Lesson]:
        def tutor() -> teacher.Teacher:
            # The same sample each time, so that `mars` goes on with the components that `base` learned.
            torch.manual_seed(0)
            sample = (replace(pictures, odds=pictures.odds.sign()).view(5, 3)[0] for _ in range(16))
            return teacher.Teacher(_weights(teacher.REPOSITORY), sample, self._device)

        if not self.views:
            return map(lessons.lesson, lessons.answered(tutor(), pictures, self.batch))
        if not (saved := self.out / "views.safetensors").exists():
            write_atomic(saved, save(lessons.kept(tutor(), pictures, self.views)))
        fresh = self.batch * 3 // 4 if labelled else 0
        return (
            lessons.lesson(each, pictures.view(fresh, 0) if fresh else None)
            for each in lessons.recalled(load_file(saved, str(self._device)), self.batch - fresh)
        )

    def _student(self, network: DeepLab) -> Student:
        return Student(network, len(MARS_COSTS)).to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _pictures(self, labelled: bool) -> Pictures:
        train = self._split("train")
        with ProcessPoolExecutor(None, get_context("spawn"), cv2.setNumThreads, (1,)) as pool:
            drawing = pool.map(picture, range(self.pictures), chunksize=16)
            mars = np.stack([read_frame(sample.image_path).image[:, :, 0] for sample in train.samples])
            labels, odds = np.full_like(mars, UNLABELLED), np.ones(len(mars))
            if labelled:
                labels = np.stack([example.mask for example in examples_of(train, train.classes)])
                odds += [2 * (mask == train.classes.index("big_rock")).any() for mask in labels]
            others = np.stack(list(drawing)).transpose(0, 3, 1, 2)
        arrays = mars[:, None], labels[:, None], odds, others
        return Pictures(*(torch.from_numpy(array).to(self._device) for array in arrays))

    def _train(self, name: str, student: Student, rate: float) -> Network:
        pictures = self._pictures(labelled=name == "mars")
        recent: list[Tensor] = []

        def after_step(step: int, losses: Tensor) -> None:
            recent.append(losses)
            if step % (self.steps // 20 + 1) == 0 or step == self.steps:
                log.info(
                    "step %d: rough %.4f, detail %.4f, labels %.4f",
                    step,
                    *torch.stack(recent).mean(0).tolist(),
                )
                recent.clear()
                state = {key: value.contiguous() for key, value in student.state_dict().items()}
                write_atomic(self.out / f"{name}.student", save(state))

        torch.backends.cudnn.benchmark = True
        distil(student, self._lessons(pictures, name == "mars"), self.steps, rate, after_step)
        if name == "base":  # `mars` has learned what it needs of the surroundings from its labels
            student.network.architecture = with_surroundings(student.network.architecture)
        return export(student.network, pictures.sample(min(self.pictures, 1024)))


def _weights(repository: str) -> dict[str, Tensor]:
    return load_file(hf_hub_download(repository, "model.safetensors"))
