from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rover_models.changes import CHANGE_BYTES, Update, apply_change, average, decode_change, encode_change
from rover_models.recipe import Recipe
from rover_models.scoring import score
from rover_models.training import few_labels
from rover_models.training.local import Training, train_round
from rover_models.training.lsr import Generators
from rover_models.training.model import as_pixels


def train(bundle, new, exemplars=(), unlabelled=(), generators=None, seed=0, **recipe):
    recipe = Recipe(**{"steps": 2, "batch": 1} | recipe)
    update, generators = train_round(bundle, new, exemplars, unlabelled, recipe, generators, seed)
    return Update.decode(update, bundle), generators


def groups_moved(bundle, update):
    return {
        conv.group for conv in bundle.network.architecture.convs if f"{conv.name}.weight" in update.change
    }


def test_a_round_mends_a_poor_classifier(taught, drawn):
    rows = taught.classifier
    poor = replace(taught, classifier=rows.with_rows(0 * rows.weight, 0 * rows.bias))
    update = Training(poor, Recipe(steps=12, classifier_rate=0.03)).run(
        drawn[:6], drawn[6:12], (), lambda: None
    )
    _, network, classifier = average(poor, [update])
    after = replace(poor, network=network, classifier=classifier, moments=None)
    before, now = (each.miou() for each in score([poor, after], drawn[12:], rows.keys, False))
    assert before < 30 < 60 < now


def test_each_group_moves_unless_it_is_frozen(taught, drawn):
    assert groups_moved(taught, train(taught, drawn)[0]) == {"shallow", "deep", "head"}
    assert groups_moved(taught, train(taught, drawn, frozen_trunk=True)[0]) == {"head"}
    assert groups_moved(taught, train(taught, drawn, deep_rate=0, head_rate=0)[0]) == {"shallow"}


def test_lsr_starts_as_plain_rehearsal_and_its_generators_learn_and_persist(taught, drawn):
    def rows(**settings):
        return train(taught, drawn[:4], drawn[4:], **settings)[0].rows

    plain = Recipe(steps=1, batch=1, generators=(0, 0, 0))
    update, untouched = train_round(taught, drawn[:4], drawn[4:], (), plain, None, 0)
    assert (Update.decode(update, taught).rows == rows(steps=1)).all()
    learned = train(taught, drawn[:4], drawn[4:], steps=3)[1]
    for group in ("shallow", "deep", "head"):
        assert Generators(learned)[group][-1].weight.any()
        assert not Generators(untouched)[group][-1].weight.any()
    assert (rows(steps=1, generators=learned) != rows(steps=1)).any()


@pytest.mark.parametrize("part", ["gas", "pas", "pseudo_labels", "replay", "balance", "logit_adjustment"])
def test_each_part_of_the_recipe_has_an_effect(taught, drawn, part):
    one_class = [replace(each, mask=np.where(each.mask == 0, 0, 255).astype(np.uint8)) for each in drawn]
    images = [each.image for each in drawn]
    off, on = (
        train(taught, one_class[:4], drawn[:4], images, frozen_trunk=True, **{part: amount})[0]
        for amount in (0, 1)
    )
    assert (off.rows != on.rows).any()


def test_unlabelled_pixels_teach_nothing_and_an_empty_batch_does_no_harm(taught, drawn):
    empty = [replace(drawn[0], mask=np.full((256, 256), 255, np.uint8))]
    update, _ = train(taught, empty, replay=0, pseudo_labels=0, batch=2)
    assert not update.change
    assert not update.rows.any()
    assert not any(update.pixels.values())


def test_a_rover_with_one_class_leaves_the_weights_alone(taught, drawn):
    one_class = [replace(each, mask=0 * each.mask) for each in drawn]
    cautious, bold = (train(taught, one_class, caution=caution)[0] for caution in (1, 0))
    assert cautious.norm < 1e-6 < 1e-4 < bold.norm


def test_a_retired_class_keeps_its_row(taught, drawn):
    table = (taught.classes[0].model_copy(update={"retired": True}), *taught.classes[1:])
    rows = train(replace(taught, classes=table), drawn, frozen_trunk=True)[0].rows
    assert rows.any(1).tolist() == [False, True, True]


def test_what_cannot_be_trained_is_named(base, taught, drawn):
    with pytest.raises(ValueError, match="teach it before"):
        train(base, drawn)
    with pytest.raises(ValueError, match="no labelled frame"):
        train(taught, drawn, exemplars_only=True)
    with pytest.raises(ValueError, match="generators: the data is damaged"):
        train(taught, drawn, generators=b"rubbish")


def test_pseudo_labels_leave_painted_pixels_and_painted_classes_alone():
    logits = torch.tensor([[9.0, 0, 0, 0], [0, 9, 9, 0.1], [0, 0, 0, 0]]).view(1, 3, 1, 4)
    labels = torch.tensor([255, 255, 0, 255]).view(1, 1, 4)
    assert few_labels.pseudo_labels(logits, labels).flatten().tolist() == [255, 1, 255, 255]


def test_pseudo_labels_come_from_the_model_that_the_round_began_with(taught, drawn):
    training = Training(taught, Recipe(steps=3, classifier_rate=0.05))
    pixels = as_pixels([drawn[0].image])
    before = training._logits_at_start(pixels)
    assert training.run(drawn, (), (), lambda: None).rows.any()
    assert torch.equal(training._logits_at_start(pixels), before)
    truth = torch.from_numpy(drawn[0].ids(taught.classifier.keys)[2::4, 2::4])
    assert (before[0].argmax(0) == truth)[truth != 255].float().mean() > 0.8


def test_gas_spares_the_weights_that_the_gradient_depends_on():
    torch.manual_seed(0)
    noise = few_labels.gas_noise(torch.tensor([0.0, 1.0]).repeat(2000, 1), 0.5)
    assert noise.std(0).tolist() == pytest.approx([0.5, 0], abs=0.03)


@settings(max_examples=4)
@given(st.integers(0, 99), st.sampled_from([1e-5, 1e-3]))
def test_any_change_fits_the_link_and_keeps_its_direction(base, seed, size):
    rng, network = np.random.default_rng(seed), base.network
    change = {name: rng.normal(0, size, each.shape).astype("f4") for name, each in network.weights.items()}
    data = encode_change(network, change)
    assert len(data) < CHANGE_BYTES + 10_000
    sent, got = (
        np.concatenate([each[n].ravel() for n in change]) for each in (change, decode_change(network, data))
    )
    assert np.corrcoef(sent, got)[0, 1] > 0.97
    with pytest.raises(ValueError, match="stale"):
        decode_change(apply_change(network, data), data)


def test_the_average_weighs_rovers_by_their_labels_and_a_huge_update_is_refused(taught):
    rows = np.ones((3, taught.network.architecture.width + 1), np.float32)
    updates = [Update({}, rows, {"soil": 3e6}), Update({}, -rows, {"soil": 1e6})]
    assert average(taught, updates).classifier.bias - taught.classifier.bias == pytest.approx(0.5, abs=1e-3)
    huge = Update({"stem.weight": 9 * taught.network.weights["stem.weight"].astype("f4")}, 0 * rows, {})
    with pytest.raises(ValueError, match=r"stem\.weight by more than a round can"):
        Update.decode(huge.encode(taught), taught)
