import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

from deconfound import hub
from deconfound.ddnet import vision
from deconfound.ddnet.pictures import COLUMNS, PickleImporter, Picture, region_rows
from deconfound.ddnet.regions import RegionExtractor
from deconfound.ddnet.settings import FASTER_RCNN, RegionSettings
from deconfound.errors import InputError, MediaError
from tests.ddnet.tiny import write_resnet

LEFT, RIGHT = [8, 8, 40, 56], [88, 8, 120, 56]


def write_picture(folder, name, colours, boxes=(LEFT, RIGHT), size=(128, 64), stated=(128, 64)):
    image = Image.new("RGB", size, colours[0])
    image.paste(colours[1], (size[0] // 2, 0, *size))
    image.save(folder / f"{name}.png")
    metadata = {"boxes": [[*box, 0.9] for box in boxes], "names": ["person"] * len(boxes)}
    (folder / f"{name}.json").write_text(
        json.dumps(metadata | {"width": stated[0], "height": stated[1]})
    )
    return Picture(name, str(folder / f"{name}.png"), str(folder / f"{name}.json"), "")


def features(extractor, pictures):
    rows = list(extractor.compute(map(extractor.load, pictures)))
    table = pa.Table.from_pylist(rows, pa.schema([("key", pa.string()), *COLUMNS]))
    return {key: own[:, :-4].astype(float) for key, own in region_rows(table)}


@pytest.fixture
def extractor(tmp_path):
    settings = RegionSettings(model=write_resnet(tmp_path / "resnet"), size=96)
    return RegionExtractor(settings, hub.pin(settings.model, "model"), None, "cpu")


def test_a_box_has_the_feature_of_what_lies_in_it(extractor, tmp_path):
    colours = {"mixed": ("red", "blue"), "red": ("red", "red"), "blue": ("blue", "blue")}
    found = features(extractor, [write_picture(tmp_path, *item) for item in colours.items()])
    gap = np.abs(found["red"][1] - found["blue"][1]).max()
    assert np.abs(found["mixed"][1] - found["red"][1]).max() < 0.05 * gap
    assert np.abs(found["mixed"][2] - found["blue"][2]).max() < 0.05 * gap
    assert np.abs(found["mixed"][0] - (found["red"][0] + found["blue"][0]) / 2).max() < 0.2 * gap


def test_features_depend_neither_on_the_batch_nor_on_a_resized_copy(extractor, tmp_path):
    colours = ("red", "blue")
    first = write_picture(tmp_path, "first", colours)
    double = write_picture(tmp_path, "double", colours, size=(256, 128))
    square = write_picture(tmp_path, "square", colours, [], (64, 64), (64, 64))
    together = features(extractor, [first, square, double])
    np.testing.assert_allclose(together["first"], features(extractor, [first])["first"], rtol=2e-3)
    np.testing.assert_allclose(
        together["first"], together["double"], atol=0.02 * together["first"].max()
    )
    assert len(together["square"]) == 1


def test_metadata_of_another_shape_is_refused(extractor, tmp_path):
    turned = write_picture(tmp_path, "turned", ("red", "blue"), size=(64, 128))
    with pytest.raises(MediaError, match=r"turned.json.*64 by 128"):
        extractor.load(turned)


def test_faster_rcnn_gives_the_box_features_of_torchvisions_own_forward_pass(tmp_path):
    torch.manual_seed(0)
    network = vision.faster_rcnn().eval()
    for name, buffer in network.named_buffers():
        if name.endswith("bn3.weight"):  # untrained residual blocks would overflow half precision
            buffer.fill_(0.1)
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    settings = RegionSettings(model=FASTER_RCNN, weights=tmp_path / "weights.pth", size=96)
    picture = write_picture(tmp_path, "a", ("red", "blue"), size=(160, 80), stated=(160, 80))
    ours = features(RegionExtractor(settings, None, None, "cpu"), [picture])["a"]

    network.transform.min_size, network.transform.max_size = (80,), 160
    proposals = torch.tensor([[0, 0, 160, 80], LEFT, RIGHT], dtype=torch.float32)
    network.rpn.register_forward_hook(lambda *_: ([proposals], {}))
    theirs = []
    network.roi_heads.box_head.register_forward_hook(lambda _, __, output: theirs.append(output))
    with torch.no_grad():
        network([torch.tensor(np.array(Image.open(picture.image))).permute(2, 0, 1) / 255])
    assert ours.shape == (3, 1024) and ours.any()
    np.testing.assert_allclose(ours, theirs[0], atol=2e-3 * ours.max())


def test_weights_that_are_not_faster_rcnns_are_named(tmp_path):
    torch.save({"other": torch.ones(1)}, tmp_path / "weights.pth")
    with pytest.raises(InputError, match=r"weights.pth.*regions.weights"):
        vision.FasterRcnnEncoder(str(tmp_path / "weights.pth"), "cpu")


def test_published_features_are_imported_in_box_order(tmp_path):
    metadata = write_picture(tmp_path, "a", ("red", "blue")).metadata
    picture = Picture("a", "", metadata, str(tmp_path / "a.pkl"))

    def imported(objects):
        record = {"image_features": np.zeros(3, np.float32), "object_features": objects}
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(record))
        return features(PickleImporter("cpu"), [picture])

    assert imported(np.array([[1.0] * 3, [2.0] * 3]))["a"][:, 0].tolist() == [0, 1, 2]
    assert imported(np.full((2, 3), 1e6)) == {}
    with pytest.raises(MediaError, match=r"has 1 objects.*has 2 boxes"):
        imported(np.ones((1, 3)))
