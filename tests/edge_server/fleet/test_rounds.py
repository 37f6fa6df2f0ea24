import shutil
from dataclasses import replace

import numpy as np
import pytest

from edge_server.registry import Registry
from rover_agent import labelling
from rover_models.changes import Update

GROUND = ["soil", "grass"]


@pytest.fixture
def training(new_fleet):
    """A fleet that has been taught and has just been asked to train."""

    def make(rovers="ab", **policy):
        fleet = new_fleet(rovers, **({"max_rounds": 1} | policy))
        for name in rovers:
            fleet[name].add(GROUND, 2)
            fleet[name].silent = ("train",)
        fleet.run(until=lambda: fleet.edge.plan.training)
        for name in rovers:
            fleet[name].silent = ()
        return fleet

    return make


def test_the_fleet_rests_after_three_rounds_without_gain(training):
    fleet = training("a", max_rounds=9, min_gain=5)
    fleet.run()
    assert [event["kind"] for event in fleet.events()] == ["init", "teach", *["round"] * 3, "rest"]
    assert "3 rounds brought no gain" in fleet.events()[-1]["text"]
    assert [each["name"] for each in fleet.events("round")[0]["candidates"]] == [
        "live",
        "averaged",
        "closed form",
        "blend",
    ]
    assert (fleet.rover_status("a")["new"], fleet.rover_status("a")["buffer"]) == (0, 2)


def test_one_class_has_no_round(new_fleet):
    fleet = new_fleet("a", max_rounds=5)
    fleet["a"].add(["soil"])
    fleet.run()
    assert fleet.taught == {"soil"} and not fleet.events("round")


def test_steps_are_shared_out_by_frames(new_fleet):
    fleet = new_fleet(max_rounds=1, share_steps=True, recipe={"steps": 20})
    fleet["a"].add(GROUND, 1)
    fleet["b"].add(GROUND, 3)
    fleet.run(until=lambda: fleet.edge.plan.training)
    assert fleet.edge.plan.training.steps == {"a": 10, "b": 30}


def test_a_round_that_does_harm_is_refused(training, small_update):
    def inverted(bundle, exchange):
        rows = np.column_stack([bundle.classifier.weight, bundle.classifier.bias])
        return replace(small_update(bundle, exchange), rows=-2 * rows)

    fleet = training("a", closed_form=False)
    fleet["a"].update, before = inverted, fleet.registry.live.digest
    fleet.run()
    assert fleet.registry.live.digest == before
    assert "Round 1 refused: soil falls" in fleet.events("round")[0]["text"]


def test_a_silent_rover_is_named_with_its_deadline_and_the_round_goes_on(training):
    fleet = training("abc")
    fleet["c"].silent = ("train", "measure", "score")
    fleet.run(until=lambda: fleet.status()["exchanges"][0]["awaited"] == ["c"])
    assert fleet.status()["detail"] == "Task 1, round 1: waiting up to 3 s for c to train."
    fleet.run()
    assert fleet.events("round")[0]["rovers"] == ["a", "b"]
    assert fleet.status()["classes"][0]["frames"] == 6
    assert "too late to train" in fleet.rover_status("c")["problem"]
    assert not fleet.rover_status("c")["suspect"]


def test_the_quorum_waits_for_a_holder_of_each_new_class(new_fleet):
    fleet = new_fleet("abc", max_rounds=1)
    for name, ground in zip("abc", (GROUND, GROUND, ["floor"]), strict=True):
        fleet[name].add(ground, 2)
    fleet["c"].silent = ("train",)
    fleet.run(until=lambda: fleet.now > 100)
    assert fleet.status()["exchanges"][0]["awaited"] == ["c"]
    fleet["c"].silent = ()
    fleet.run()
    assert fleet.events("round")[0]["rovers"] == list("abc")


def test_a_class_survives_its_only_holder_leaving_and_being_reflashed(new_fleet):
    fleet = new_fleet(max_rounds=1)
    fleet["a"].add(GROUND)
    fleet.run()
    assert not any(each.recipe["frozen_trunk"] for each in fleet["a"].asked if each.kind == "train")
    fleet["a"].online = False
    fleet["b"].add(["floor"])
    fleet.run()
    assert [each.kind for each in fleet["b"].asked] == [
        "measure",
        "score",
        "train",
        "measure",
        "drift",
        "score",
    ]
    assert fleet["b"].asked[2].recipe["frozen_trunk"]
    fleet.join("a").add(["sand"])
    fleet.run()
    assert fleet.events("round")[-1]["winner"]
    assert min(fleet.iou("soil", "grass").values()) > 70


def test_a_moved_trunk_cannot_go_live_without_a_holder_of_every_class(new_fleet):
    fleet = new_fleet(max_rounds=1)
    fleet["a"].add(GROUND, 2)
    fleet["b"].add(["floor"], 2)
    fleet.run(until=lambda: any(each.kind == "train" for each in fleet["b"].asked))
    fleet["b"].online, before = False, fleet.registry.live_version
    fleet.run(until=lambda: fleet.edge.fault)
    assert "no holder of floor" in fleet.status()["detail"] and fleet.registry.live_version == before
    fleet.run()
    assert fleet.events("round")[0]["winner"] and fleet.taught == {*GROUND, "floor"}


def test_a_rover_that_missed_its_task_gets_one_when_it_returns(new_fleet):
    fleet = new_fleet(max_rounds=1)
    for name in "ab":
        fleet[name].add(GROUND, 2)
    fleet.run(until=lambda: any(each.kind == "score" for each in fleet["b"].asked))
    fleet["b"].online = False
    fleet.run()
    assert fleet["b"].store.counts()["new"] == 2
    fleet["b"].online = True
    fleet.run()
    assert fleet.events("round")[-1]["rovers"] == ["a", "b"] and fleet["b"].store.counts()["new"] == 0


def test_a_revoked_rover_keeps_only_the_classes_that_others_lack(new_fleet):
    fleet = new_fleet()
    fleet["a"].add(GROUND, 4)
    fleet["b"].add(["soil", "floor"], 2)
    fleet.run()
    fleet.edge.fleet.enrolled, fleet["b"].online = {"a"}, False
    fleet["a"].add(["grass"], 1)
    fleet.run()
    assert {each["name"]: each["frames"] for each in fleet.status()["classes"]} == {
        "soil": 4,
        "grass": 5,
        "floor": 2,
    }


@pytest.mark.parametrize("cause", ["NaN", "more than a round can", "times the size", "stale", "damaged"])
def test_a_bad_update_is_left_out_and_its_rover_named(training, small_update, cause):
    def bad(bundle, exchange):
        update = small_update(bundle, exchange)
        if cause == "stale":
            weights = {name: 2 * each for name, each in bundle.network.weights.items()}
            return update.encode(
                replace(bundle, network=replace(bundle.network, weights=weights), moments=None)
            )
        return {
            "NaN": replace(update, rows=update.rows + np.nan),
            "more than a round can": small_update(bundle, exchange, 100),
            "times the size": small_update(bundle, exchange, 2e-3),
            "damaged": update.encode(bundle)[:-9],
        }[cause]

    fleet = training("abc", recipe={"steps": 1})
    fleet["c"].update = bad
    fleet.run()
    assert fleet.events("round")[0]["rovers"] == ["a", "b"]
    assert fleet.rover_status("c")["suspect"] and cause in fleet.rover_status("c")["problem"]


def test_repeated_and_late_replies_count_once(training):
    fleet, heard = training(), []

    def echo(exchange, reply):
        heard.append(reply)
        for each in heard * 2:
            fleet.edge.hear("a", each)
        return reply

    fleet["a"].tamper = echo
    fleet.run()
    assert fleet.status()["classes"][0]["frames"] == 4 and len(fleet.events("round")) == 1


def test_inflated_scores_are_refused(training):
    def inflate(exchange, reply):
        scores = [
            each | {"confusion": (1000 * np.array(each["confusion"])).tolist()} for each in reply.scores
        ]
        return reply.model_copy(update={"scores": scores})

    fleet = training()
    fleet["b"].tamper = inflate
    fleet.run()
    assert "do not add up" in fleet.rover_status("b")["problem"] and fleet.events("round")[0]["winner"]


def test_trainers_that_always_fail_end_the_task(training):
    fleet = training("a")
    fleet["a"].tamper = lambda _, reply: reply.model_copy(update={"refusal": "its trainer died"})
    fleet.run()
    assert "3 rounds in a row came to nothing (a: its trainer died)" in fleet.events()[-1]["text"]
    assert fleet.rover_status("a")["new"] == 0 and not fleet.rover_status("a")["suspect"]


def test_a_hot_rover_holds_nobody_up(training):
    fleet = training()
    fleet["b"].paused, fleet["b"].silent = "the board is hot", ("train",)
    fleet.run()
    assert fleet.events("round")[0]["seconds"] == 0


@pytest.mark.parametrize("during", ["train", "measure", "score"])
def test_new_labels_are_taught_in_mid_round_and_the_training_is_not_lost(training, during):
    fleet = training()
    fleet["a"].asked.clear()
    fleet["b"].silent = (during,)
    fleet.run(until=lambda: during in [each.kind for each in fleet["a"].asked])
    fleet["b"].silent = ("train",) if during == "train" else ()
    fleet["a"].add(["floor"], 2)
    fleet.run(until=lambda: "floor" in fleet.taught)
    assert fleet.now == 0 and not fleet.events("round")
    fleet["b"].silent = ()
    fleet.run(until=lambda: fleet.events("round"))
    assert fleet.events("round")[0]["winner"] and "floor" in fleet.taught
    assert [each.kind for each in fleet["a"].asked].count("train") <= 2
    assert fleet.events("round")[0]["rovers"] == ["a", "b"]


def test_a_correction_cancels_the_round_that_is_learning_the_wrong_label(training):
    fleet = training("a")
    first = fleet.edge.plan.training.id
    fleet["a"].silent = ("train",)
    labelling.withdraw(fleet["a"].store, fleet["a"].store.rows()[0].id)
    fleet.step()
    assert fleet.edge.plan.training is None
    fleet.run(until=lambda: fleet.edge.plan.training)
    assert fleet.edge.plan.training.id != first


def test_a_restarted_edge_finishes_the_round_with_the_updates_already_made(training):
    fleet = training()
    fleet.run(until=lambda: fleet.edge.state == "measuring")
    fleet.restart()
    fleet.run()
    assert [each.kind for each in fleet["a"].asked].count("train") == 1
    assert fleet.events("round")[0]["rovers"] == ["a", "b"]


def test_a_restart_at_every_step_still_ends_the_task(new_fleet):
    fleet = new_fleet("a", max_rounds=1)
    fleet["a"].add(GROUND, 2)
    for steps in range(1, 30):
        for _ in range(steps):
            fleet.step()
        if fleet.events("rest"):
            break
        live = fleet.edge.plan.model.digest
        fleet.restart()
        assert fleet.edge.plan.model.digest == live
    assert [event["kind"] for event in fleet.events()] == ["init", "teach", "round", "rest"]


def test_pause_cancels_the_round_until_resume_or_new_labels(training):
    fleet = training("a")
    fleet.edge.pause()
    fleet.restart()
    fleet.run()
    assert fleet.edge.state == "paused" and fleet.edge.plan.training is None
    fleet.edge.resume()
    fleet.run()
    assert len(fleet.events("round")) == 1
    fleet.edge.pause()
    fleet["a"].add(["floor"], 1)
    fleet.run()
    assert fleet.edge.state == "resting" and "floor" in fleet.taught


def test_a_rollback_in_mid_round_holds_until_resume(training):
    fleet = training("a", max_rounds=2)
    taught = fleet.edge.plan.model
    fleet.run(until=lambda: fleet.events("round") and fleet.edge.state == "scoring")
    assert fleet.edge.plan.model.weights != taught.weights
    fleet.edge.rollback(taught.version)
    fleet.run()
    assert (fleet.edge.state, fleet.edge.plan.model, fleet.edge.plan.exchange) == ("paused", taught, None)
    with pytest.raises(ValueError, match="there is no model 99"):
        fleet.edge.rollback(99)
    fleet.edge.resume()
    fleet.run()
    assert fleet.registry.model(fleet.registry.live_version).parent == taught.version


def test_a_restored_edge_waits_and_then_learns_what_it_missed(new_fleet):
    fleet = new_fleet("a")
    fleet["a"].add(GROUND, 2)
    fleet.run()
    shutil.copytree(fleet.folder / "edge", fleet.folder / "backup")
    fleet["a"].add(["floor"], 2)
    fleet.run()
    shutil.rmtree(fleet.folder / "edge")
    (fleet.folder / "backup").rename(fleet.folder / "edge")
    fleet.restart()
    fleet.edge.restored()
    fleet.edge.add_classes(["sand", "floor"])
    fleet.run()
    assert fleet.edge.state == "paused" and fleet.taught == set(GROUND)
    fleet.edge.resume()
    fleet.run()
    assert fleet.taught == {*GROUND, "floor"} and fleet.iou("floor", "soil")["floor"] > 70


@pytest.fixture
def one_torch_thread():
    """As in the edge's child process."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_rkr_fires_on_a_damaged_classifier_and_restores_it(new_fleet, one_torch_thread):
    ground = [*GROUND, "floor"]
    fleet = new_fleet("a", recovery=True, closed_form=False)
    fleet["a"].add(ground, 6)
    fleet.run()
    live, before = fleet.registry.live, np.mean(list(fleet.iou(*ground).values()))
    noise = np.random.default_rng(0).standard_normal(live.classifier.weight.shape)
    damaged = live.classifier.with_rows(noise * live.classifier.weight.std(), 0 * live.classifier.bias)
    fleet.registry.add_model(replace(live, classifier=damaged), "damaged")
    assert np.mean(list(fleet.iou(*ground).values())) < before / 2
    fleet.restart()
    fleet.run()
    (event,) = fleet.events("recovery")
    assert "old classes slipped" in event["text"] and event["winner"].startswith("RKR")
    assert np.mean(list(fleet.iou(*ground).values())) > 0.95 * before
    assert fleet["a"].asked[-3].recipe["exemplars_only"]


def test_a_failed_recovery_triggers_nothing(training, monkeypatch):
    def inverted(bundle, _):
        rows = np.column_stack([bundle.classifier.weight, bundle.classifier.bias])
        return Update({}, -2 * rows, dict.fromkeys(bundle.classifier.keys, 1.0))

    monkeypatch.setattr("edge_server.recovery.meta_train", lambda *_: b"psi")
    monkeypatch.setattr("edge_server.recovery.restore", lambda _, classifier, __: (b"psi", classifier))
    fleet = training("a", max_rounds=9, recovery=True, closed_form=False)
    fleet["a"].update, before = inverted, fleet.registry.live_version
    fleet.run()
    assert [event["kind"] for event in fleet.events()][2:] == ["round", "recovery", "round", "round", "rest"]
    assert "round 1 failed the gate, failed" in fleet.events("recovery")[0]["text"]
    assert fleet.registry.live_version == before


def test_weights_are_kept_for_the_last_ten_models_and_each_tasks_last(new_fleet):
    fleet = new_fleet("a")
    fleet["a"].add(GROUND, 2)
    fleet.run()
    for _ in range(12):
        fleet.registry.add_model(fleet.registry.live, "again", iou={})
    fleet.registry.prune(())
    assert [record.version for record in fleet.registry.models(kept_only=True)] == [1, *range(4, 14)]
    assert len(list(fleet.registry.blobs.folder.iterdir())) == 11 + 2  # heads, the network and the moments
    with pytest.raises(ValueError, match="no longer kept"):
        fleet.edge.rollback(2)


@pytest.mark.parametrize("part", ["head", "moments of a rover"])
def test_a_blob_damaged_on_the_edges_disk_is_made_again(new_fleet, part):
    fleet = new_fleet()
    fleet["a"].add(GROUND, 2)
    fleet["b"].add(["floor"], 2)
    fleet.run()
    blob = (
        fleet.edge.plan.model.head
        if part == "head"
        else fleet.edge.fleet.sources["a/" + fleet["a"].store.id].blob
    )
    fleet.registry.blobs.path(blob).write_bytes(b"rubbish")
    fleet.restart()
    fleet["b"].add(["sand"], 2)
    fleet.run()
    assert fleet.taught == {*GROUND, "floor", "sand"}
    assert Registry(fleet.folder / "edge").live.digest == fleet.edge.plan.model.digest


def test_a_full_disk_holds_learning_up_and_loses_nothing(training, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    fleet = training("a")
    fleet.step()
    with monkeypatch.context() as patch:
        patch.setattr("fleet_link.blobs.write_private", full)
        fleet.step()
        assert "No space left" in fleet.status()["detail"]
    fleet.run()
    assert fleet.events("round")[0]["winner"]


def test_an_ordinary_update_beside_cautious_ones_is_kept(training, small_update):
    fleet = training("abc")
    for name, size in zip("abc", (1e-7, 1e-7, 2e-3), strict=True):
        fleet[name].update = lambda bundle, exchange, size=size: small_update(bundle, exchange, size)
    fleet.run()
    assert fleet.events("round")[0]["rovers"] == ["a", "b", "c"]
