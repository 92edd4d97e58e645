"""Weights refuse pictures that are unlike those they were trained on."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from builders import settings, write_pictures
from monai_lesionseg import InputError, Segmenter, evaluate, predict
from monai_lesionseg.cli import main
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.root import ROOT
from monai_lesionseg.workflows.bundles import write_shipped_bundle
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.likeness import likeness_beside
from monai_lesionseg.workflows.training import train
from picture_phantoms import radiograph_phantom, skin_phantom, ultrasound_phantom


def tiles(seed):
    """A floor of grey tiles, of which the bright ones are marked."""
    shades = np.random.default_rng(seed).integers(20, 240, (8, 8)).repeat(8, 0).repeat(8, 1)
    return shades.astype(np.uint8), (shades > 160).astype(np.uint8)


PICTURES = {
    "ct": np.interp(chest_phantom((12, 128, 144), seed=99).hu[6], (-1250, 250), (0, 255)).astype(np.uint8),
    "cxr": radiograph_phantom(seed=99)[0],
    "breast": ultrasound_phantom(seed=99)[0],
    "skin": skin_phantom(seed=99)[0],
    "tiles": tiles(99)[0],
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for name, pixels in PICTURES.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    return {name: folder / f"{name}.png" for name in PICTURES}


def taken_by(files, **options):
    segmenter, taken = Segmenter(runtime="torch", **options), set()
    for name, path in files.items():
        try:
            segmenter.prepare({"image": path})
            taken.add(name)
        except InputError as error:
            assert path.name in str(error)
    return taken


@pytest.mark.parametrize("task", ["ct", "cxr", "breast", "polyp", "skin"])
def test_a_task_takes_its_own_pictures_and_names_the_task_of_the_others(files, task):
    segmenter = Segmenter(task=task, runtime="torch")
    for name, path in files.items():
        if name == task:
            assert not any("insist" in warning for warning in segmenter(path).warnings)
            continue
        with pytest.raises(InputError) as refusal:
            segmenter(path)
        assert (f"for --task {name}." in str(refusal.value)) == (name != "tiles"), refusal.value


@pytest.mark.parametrize("task", ["cxr", "breast", "skin"])
def test_an_export_of_a_picture_is_still_alike(tmp_path, task):
    picture, likeness = Image.fromarray(PICTURES[task]), likeness_beside(ROOT / f"models/{task}/mslunet.pt")
    picture.save(tmp_path / "a.jpg", quality=30)
    for export in (Image.open(tmp_path / "a.jpg"), picture.resize((90, 70)), ImageOps.expand(picture, 30, "white")):
        assert likeness.distance(np.asarray(export)) < 1


@pytest.mark.parametrize("shade", ["black", "white"])
def test_a_border_leaves_the_ratio_of_a_ct_picture(files, tmp_path, shade):
    ImageOps.expand(Image.open(files["ct"]), 20, shade).save(tmp_path / "framed.png")
    segmenter = Segmenter(runtime="torch")
    plain, framed = (segmenter(path).infection_ratio for path in (files["ct"], tmp_path / "framed.png"))
    assert plain > 0.05
    assert framed == pytest.approx(plain, abs=0.02)


def test_a_labelled_picture_is_scored_whatever_it_looks_like(tmp_path):
    data = write_pictures(tmp_path / "floors", [tiles(0)])
    (data / "splits.csv").write_text("image,split\n0,test\n")
    assert evaluate(data, tmp_path / "scores", task="breast", runtime="torch").summary["failed_cases"] == 0


def test_a_picture_in_memory_is_refused_with_what_the_weights_are_for():
    with pytest.raises(InputError, match=r"unlike any breast ultrasound image .* mark lesion.*--insist.*--task cxr"):
        Segmenter(task="breast", runtime="torch")(PICTURES["cxr"])


@pytest.mark.parametrize("given", ["cxr", "skin"])
def test_insisting_gives_a_result_whose_report_says_so_and_that_a_plain_run_does_not_keep(files, tmp_path, given):
    command = ["predict", str(files[given]), "--task", "breast", "--runtime", "torch", "--output", str(tmp_path)]
    assert main([*command, "--insist"]) == 0
    (warning,) = json.loads((tmp_path / given / "report.json").read_text())["warnings"]
    assert "because of --insist" in warning
    assert warning in (tmp_path / given / "report.html").read_text()
    assert main(command) == 1


def test_monai_label_gets_the_refusal(files):
    parser = Bundle.choose("breast").open()
    model = resolve(parser, "model")
    case = model.preprocessing({"image": files["cxr"], "model_filename": model.weights.rpartition("/")[2]})
    with pytest.raises(InputError, match="unlike any"):
        resolve(parser, "reply")(case)


def test_the_root_bundle_has_the_likeness_of_the_ct_task():
    assert (ROOT / "models/likeness.npz").read_bytes() == (ROOT / "models/ct/likeness.npz").read_bytes()


def test_a_trained_bundle_takes_its_own_kind_and_fine_tuning_widens_that(files, tmp_path):
    options = {"epochs": 1, "settings": settings()}
    floors = write_pictures(tmp_path / "floors", [tiles(seed) for seed in range(10)])
    own = train(floors, tmp_path / "own", task="breast", **options)
    assert taken_by(files, bundle=own) == {"tiles"}
    echoes = write_pictures(tmp_path / "echoes", [ultrasound_phantom((96, 128), seed) for seed in range(4)])
    tuned = train(echoes, tmp_path / "tuned", bundle=own, finetune=True, **options)
    assert taken_by(files, bundle=tuned) == {"tiles", "breast"}

    (own / "models/likeness.npz").unlink()
    tuned = train(echoes, tmp_path / "unknown", bundle=own, finetune=True, **options)
    assert taken_by(files, bundle=own) == taken_by(files, bundle=tuned) == {"ct", "cxr", "breast", "tiles"}


def test_a_bundle_takes_a_validation_picture_that_is_unlike_the_rest(files, tmp_path):
    chest, lungs = radiograph_phantom(seed=99)
    data = write_pictures(tmp_path / "data", [(chest, np.minimum(lungs, 1)), *map(tiles, range(3))])
    (data / "splits.csv").write_text("image,split\n0,val\n1,train\n2,train\n3,train\n")
    assert "cxr" in taken_by(files, bundle=train(data, tmp_path / "run", task="breast", epochs=1, settings=settings()))


def test_a_stray_training_picture_does_not_let_its_whole_kind_in():
    start = likeness_beside(ROOT / "models/model.pt").emptied()
    likeness = start.widened([PICTURES["cxr"], *(ultrasound_phantom((96, 128), seed)[0] for seed in range(40))])
    assert likeness.distance(PICTURES["cxr"]) < 1
    assert likeness.radii[-1] < likeness.radii[0] / 2


def test_a_written_bundle_keeps_the_likeness_and_a_damaged_one_is_named(files, tmp_path):
    bundle = write_shipped_bundle(tmp_path / "bundle", "breast")
    assert taken_by(files, bundle=bundle) == {"breast"}
    shutil.copy(files["cxr"], bundle / "models/likeness.npz")
    with pytest.raises(InputError, match=r"likeness\.npz: cannot be read as a likeness"):
        predict(files["breast"], tmp_path / "out", bundle=bundle)
