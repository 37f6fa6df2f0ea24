from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rover_lab.weights.build import TRUNKS
from rover_models.architecture import SURROUNDINGS
from rover_models.bundle import MAGIC, SHIPPED, Bundle, load_bundle
from rover_models.datasets import open_dataset
from rover_models.deeplab import deeplab, with_surroundings
from rover_models.examples import Example
from rover_models.graph import int8_graph
from rover_models.network import Extractor, Features
from rover_models.runtime import open_session
from rover_models.scoring import evaluate, score
from rover_models.segmenter import Segmenter
from rover_models.self_test import float_features
from rover_models.training.export import export
from rover_models.training.model import DeepLab, as_pixels


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_bundle_is_small_sound_and_saved_as_it_was_read(name):
    data = SHIPPED[name].read_bytes()
    assert len(data) <= 6e6
    assert Bundle.decode(data).encode() == data
    Segmenter(name, 1).self_test()


def test_base_has_no_classes_and_calls_everything_unknown(base, drawn):
    result = Segmenter(base, 1)(drawn[0].image)
    assert (base.classes, base.moments, result.classes) == ((), None, [])
    assert (result.mask == 255).all()
    assert not result.confidence.any()


def test_no_convolution_runs_in_float(base, tmp_path):
    network, file = base.network, tmp_path / "optimised.onnx"
    open_session(int8_graph(network.architecture, network.weights, network.ranges), save_optimised=str(file))
    operators = [node.op_type for node in onnx.load(file).graph.node]
    assert {op for op in operators if "Conv" in op} == {"QLinearConv"}
    assert operators.count("QLinearConv") >= len(network.architecture.convs)


@pytest.mark.parametrize("trunk", TRUNKS)
def test_torch_and_both_graphs_compute_the_same_network(trunk, drawn):
    torch.manual_seed(0)
    images, model = [each.image for each in drawn[:4]], DeepLab(with_surroundings(deeplab(TRUNKS[trunk])))
    with torch.no_grad():
        for norm in model.norms.values():
            norm.momentum = None
        model(as_pixels(images))
        network = export(model, images)
        wanted = [each[0].movedim(0, 2).numpy() for each in model.features(model(as_pixels(images[:1])))]
    in_float = float_features(network, images[0])
    for truth, exact, rounded in zip(wanted, in_float, Extractor(network)(images[0]), strict=True):
        assert (exact - truth).std() < 0.05 * truth.std()
        assert (rounded - truth).std() < 0.4 * truth.std()


def test_base_tells_equally_bright_surfaces_apart_by_hue(teach):
    rng, colours = np.random.default_rng(0), {"red": (100, 110, 170), "green": (100, 145, 101)}
    greys = cv2.cvtColor(np.array([list(colours.values())], np.uint8), cv2.COLOR_BGR2GRAY)
    assert np.ptp(greys) <= 1

    def view():
        mask = (cv2.resize(rng.normal(size=(3, 3)), (256, 256)) > 0).astype(np.uint8)
        image = np.array(list(colours.values()))[mask] + rng.normal(0, 8, (256, 256, 1))
        return Example(image.clip(0, 255).astype(np.uint8), mask, tuple(colours))

    bundle = teach([view() for _ in range(5)])
    assert score([bundle], [view() for _ in range(5)], tuple(colours), False)[0].miou() > 90


def test_the_surroundings_sway_the_class_but_never_make_ground_unknown(taught):
    architecture = taught.network.architecture
    assert architecture == with_surroundings(deeplab(TRUNKS["resnet18"]))
    layers = np.repeat(architecture.coarse, [architecture.shapes[name][0] for name in architecture.coarse])
    around = np.flatnonzero(layers == SURROUNDINGS)
    assert taught.classifier.weight[:, around].any()
    assert set(layers[taught.classifier.projection.any(1)]) == set(architecture.coarse) - {SURROUNDINGS}


def test_mars_keeps_its_accuracy_and_int8_costs_under_half_a_point(shared_data):
    val, segment = open_dataset(shared_data / "ai4mars256", "val"), Segmenter(threads=1)
    in_int8, module = evaluate(segment, val).miou(), DeepLab.of(segment.bundle.network).requires_grad_(False)
    segment._extract = lambda image: Features(
        *(each[0].movedim(0, 2).numpy() for each in module.features(module(as_pixels([image]))))
    )
    in_float = evaluate(segment, val).miou()
    print(f"INT8 {in_int8:.2f}, float {in_float:.2f}")
    assert in_int8 >= 68
    assert in_float != in_int8
    assert in_float - in_int8 <= 0.5


@given(st.data())
def test_any_flipped_bit_or_cut_is_refused(data):
    whole = bytearray(SHIPPED["mars"].read_bytes())
    at = data.draw(st.integers(len(MAGIC), len(whole) - 1))
    with pytest.raises(ValueError, match=r"my\.rover: the checksum"):
        Bundle.decode(bytes(whole[:at]), "my.rover")
    whole[at] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises(ValueError, match=r"my\.rover: the checksum"):
        Bundle.decode(bytes(whole), "my.rover")


def test_a_missing_model_names_the_choices(tmp_path):
    with pytest.raises(ValueError, match=r"none\.rover: No such file.*`mars`"):
        load_bundle(tmp_path / "none.rover")


def test_the_self_test_refuses_a_dead_network(base):
    weights = {name: array * (not name.startswith("stem")) for name, array in base.network.weights.items()}
    weights |= {name: 0 * array for name, array in weights.items() if name.startswith("decoder.")}
    with pytest.raises(ValueError, match="self-test"):
        Segmenter(Bundle(replace(base.network, weights=weights)), 1).self_test()
