import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from rover_lab.experiment.baselines import balanced_weights, pod_distance
from rover_lab.experiment.result import Result, miou
from rover_lab.experiment.run import expand
from rover_lab.experiment.setup import perform
from rover_lab.experiment.tasks import learn_tasks
from rover_models.bundle import load_bundle
from rover_models.datasets import open_dataset
from rover_models.scoring import evaluate
from rover_models.segmenter import Segmenter

SMALL = "data=drawn frames=16 rovers=2 beta=1 rounds=1 steps=1 recovery=false curve_frames=2"


def learn(root, out, line="", say=lambda line: None):
    return perform(learn_tasks, expand(f"{SMALL} {line}")[0], root, out, say)


def test_the_command_leaves_a_model_that_scores_what_its_result_says(drawn_root, tmp_path):
    flags = (
        "--schedule 2-1 --rovers 2 --beta 1 --method lsr --seed 1 --frames 16 --rounds 1 --set steps=1 --json"
    )
    command = [Path(sys.executable).with_name("rover-lab"), "experiment", *flags.split()]
    done = subprocess.run(
        [*command, "--data", drawn_root / "drawn", "--out", tmp_path],
        capture_output=True,
        text=True,
        check=True,
    )
    result = Result.model_validate_json((tmp_path / "result.json").read_text())
    assert json.loads(done.stdout)["val"] == result.val
    score = evaluate(
        Segmenter(tmp_path / "final.rover", threads=1), open_dataset(drawn_root / "drawn", "val")
    )
    assert result.val == pytest.approx(score.iou(), abs=0.01)
    assert [list(task) for task in result.tasks] == [["soil", "bedrock"], ["soil", "bedrock", "sand"]]
    rounds = [each for each in result.rounds if each.kind == "round"]
    assert [each.task for each in rounds] == [0, 1]
    assert all(
        each.sent > 1e4 and each.received > 1e4 and each.steps and each.rover_seconds for each in rounds
    )
    assert result.provenance.bundle == load_bundle("base").digest
    assert (tmp_path / "rounds.png").stat().st_size > 5000
    assert not (tmp_path / "state").exists()


def test_a_run_that_is_cut_off_ends_with_the_same_bits(drawn_root, tmp_path):
    heard = []

    def cut(line):
        heard.append(line)
        if len(heard) in (2, 3):
            raise KeyboardInterrupt

    line = "gate=false min_gain=0"
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            learn(drawn_root, tmp_path / "cut", line, cut)
    resumed, whole = (
        learn(drawn_root, tmp_path / "cut", line, cut),
        learn(drawn_root, tmp_path / "whole", line),
    )
    assert [(each.kind, each.iou) for each in resumed.rounds] == [
        (each.kind, each.iou) for each in whole.rounds
    ]
    assert len(heard) == len(whole.rounds)
    models = [load_bundle(tmp_path / name / "final.rover") for name in ("cut", "whole")]
    assert models[0].digest == models[1].digest
    assert models[0].network.digest != load_bundle("base").network.digest

    assert learn(drawn_root, tmp_path / "cut", line) == resumed
    with pytest.raises(ValueError, match="other settings"):
        learn(drawn_root, tmp_path / "cut", "seed=7")


def test_a_persons_files_are_not_replaced(drawn_root, tmp_path):
    (tmp_path / "state").mkdir()
    with pytest.raises(ValueError, match="would replace"):
        learn(drawn_root, tmp_path)
    assert (tmp_path / "state").exists()


def test_the_baselines_each_learn_their_own_way_and_are_never_refused(drawn_root, tmp_path):
    networks = set()
    for method in ("finetune", "plop", "fbl"):
        result = learn(drawn_root, tmp_path / method, f"method={method} rovers=1 frames=8")
        assert {each.winner for each in result.rounds if each.kind == "round"} == {"averaged"}
        networks.add(load_bundle(tmp_path / method / "final.rover").network.digest)
        assert result.rounds[0].iou["bedrock"] * result.rounds[0].iou["soil"] == 0  # no closed form yet
    assert len(networks) == 3


def test_rovers_that_sit_a_round_out_leave_their_steps_to_the_others(drawn_root, tmp_path):
    result = learn(drawn_root, tmp_path, "method=finetune beta=0.0001")
    assert [each.steps for each in result.rounds if each.kind == "round"] == [4, 4]


def test_the_closed_form_takes_no_step_and_joint_takes_all_of_them_at_once(drawn_root, tmp_path):
    closed = learn(drawn_root / "drawn", tmp_path / "closed", "method=closed-form data=train absent=true")
    assert [(each.kind, each.steps) for each in closed.rounds] == [("teach", 0)] * 2
    assert miou(closed.val) > 30
    assert not closed.test
    joint = learn(drawn_root, tmp_path / "joint", "method=joint")
    assert (len(joint.tasks), sum(each.steps for each in joint.rounds)) == (1, 8)


def test_pod_sees_where_things_are_but_not_their_scale():
    first = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    assert pod_distance(first, 3 * first) < 1e-5 < 0.05 < pod_distance(first, first.flip(-1))


def test_fbl_weighs_each_old_class_to_one_on_average():
    logits = torch.randn(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([0, 1, 2, 255]).repeat(16).view(1, 8, 8)
    weights = balanced_weights(logits, labels, torch.tensor([0, 1]))
    assert [float(weights[labels == each].mean()) for each in (0, 1, 2, 255)] == pytest.approx([1, 1, 1, 0])
    hardest = logits.softmax(1)[:, 0][labels == 0].argmin()
    assert weights[labels == 0].argmax() == hardest
