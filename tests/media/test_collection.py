"""Summaries of folders and files. The tests of pretrained models skip where those cannot be had."""

import sys

import numpy as np
import pytest

from thali.errors import DataWarning, InputError, MissingExtraError
from thali.media.collection import summarize_collection
from thali.media.embedding import PICTURE_MODEL
from thali.media.pictures import open_picture

SMALL_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = [
    ["The parcel arrived a week late.", "Delivery took far too long.", "I waited ages for the shipment."],
    ["The battery dies within an hour.", "It will not hold a charge.", "Battery life is terrible."],
    ["The soup was delicious.", "What a tasty dinner!", "We loved the food."],
]


def downloaded(name):
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    try:
        return transformers.AutoModel.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")


@pytest.fixture
def pillow():
    return pytest.importorskip("PIL.Image")


@pytest.fixture
def album(tmp_path, pillow):
    """Three crops each of two photographs and a chequerboard."""
    from sklearn.datasets import load_sample_image

    board = np.uint8(255 * (np.indices((427, 640)) // 40).sum(axis=0) % 510)
    scenes = {"china": load_sample_image("china.jpg"), "flower": load_sample_image("flower.jpg"), "board": board}
    folder = tmp_path / "album"
    folder.mkdir()
    for name, pixels in scenes.items():
        for crop in range(3):
            pillow.fromarray(pixels[20 * crop :, 30 * crop :]).save(folder / f"{name} {crop}.jpg")
    return folder


@pytest.fixture
def stored(tmp_path):
    """Twelve vectors; row r is in cluster r % 4."""
    np.save(tmp_path / "vectors.npy", np.tile(np.eye(4), (3, 1)) + np.random.default_rng(0).normal(0, 0.01, (12, 4)))
    return tmp_path / "vectors.npy"


def test_pictures_are_summarised_by_what_they_show(album, pillow):
    downloaded(PICTURE_MODEL)
    (album / "cut short.jpg").write_bytes((album / "china 0.jpg").read_bytes()[:2000])
    sheet = album / "sheet.png"
    sheet.write_bytes((album / "china 0.jpg").read_bytes())  # left by an earlier run, and no part of the album
    with pytest.warns(DataWarning, match="1 unreadable picture: 'cut short.jpg'"):
        summary = summarize_collection(album, n=3, keep=[album / "flower 2.jpg"], sheet=sheet)
    assert summary.row(0) == (1, "flower 2.jpg")
    assert sorted(file.split()[0] for file in summary["file"]) == ["board", "china", "flower"]
    with pillow.open(sheet) as written:
        assert written.width > 2 * written.height


def test_sentences_are_summarised_by_meaning_with_a_model_from_a_folder(tmp_path):
    from_hub = downloaded(SMALL_TEXT_MODEL)
    from_hub.save_pretrained(tmp_path / "model")
    sys.modules["transformers"].AutoTokenizer.from_pretrained(SMALL_TEXT_MODEL).save_pretrained(tmp_path / "model")
    file = tmp_path / "reviews.txt"
    file.write_text("\r\n\r\n".join("\r\n".join(topic) for topic in TOPICS), encoding="utf-16")
    summary = summarize_collection(file, n=3, keep=["We loved the food."], model=SMALL_TEXT_MODEL)
    assert summary.row(0) == (1, 11, "We loved the food.")
    assert sorted(line // 4 for line in summary["line"]) == [0, 1, 2]
    assert summary.equals(summarize_collection(file, n=3, keep=["11"], model=str(tmp_path / "model")))
    with pytest.raises(InputError, match=r"Cannot load .* as a model of texts"):
        summarize_collection(file, model=str(tmp_path))


def test_pictures_are_opened_as_a_viewer_shows_them(tmp_path, pillow):
    exif = pillow.Exif()
    exif[0x0112] = 6  # turned a quarter
    pillow.new("RGB", (60, 40)).save(tmp_path / "turned.jpg", exif=exif)
    pillow.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    pillow.fromarray(np.uint16([[20_000] * 4, [60_000] * 4] * 2)).save(tmp_path / "deep.png")
    assert open_picture(tmp_path / "turned.jpg").size == (40, 60)
    assert open_picture(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    assert open_picture(tmp_path / "deep.png").getpixel((0, 0)) == (85, 85, 85)


@pytest.mark.parametrize("suffix", ["avif", "bmp", "gif", "jpg", "png", "ppm", "tif", "webp"])
def test_each_listed_format_is_read(tmp_path, pillow, suffix):
    pillow.new("RGB", (16, 16), (200, 0, 0)).save(tmp_path / f"red.{suffix}")
    assert open_picture(tmp_path / f"red.{suffix}").getpixel((8, 8)) == pytest.approx((200, 0, 0), abs=8)


def test_stored_vectors_need_no_model(stored):
    rows = summarize_collection(stored, n=4, keep=["6"])["row"]
    assert rows[0] == 6
    assert sorted(rows % 4) == [0, 1, 2, 3]


def test_examples_teach_what_people_choose(album, tmp_path):
    # People take one china and one flower, never crop 0, and never the board.
    rng = np.random.default_rng(0)
    lines = [f"china {rng.choice([1, 1, 2])}.jpg,flower {rng.choice([1, 2, 2])}.jpg" for _ in range(60)]
    examples = tmp_path / "examples.csv"
    examples.write_text("\n".join([*lines, "lost.jpg,china 1.jpg"]))
    with pytest.warns(DataWarning, match="1 unknown picture"):
        summary = summarize_collection(album, n=3, keep=["board 0.jpg", "china 2.jpg"], examples=examples)
    assert summary["file"].to_list() == ["board 0.jpg", "china 2.jpg", "flower 2.jpg"]


def test_coverage_fills_what_the_examples_cannot(stored, tmp_path):
    (tmp_path / "examples.txt").write_text("0,1\n0,1\n1\n")
    with pytest.warns(DataWarning, match="only 2 rows"):
        rows = summarize_collection(stored, n=4, examples=tmp_path / "examples.txt")["row"]
    assert sorted(rows[:2]) + sorted(rows[2:] % 4) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("missing.txt", {}, "Cannot read"),
        ("missing.npy", {}, "Cannot read"),
        ("blank.txt", {}, "is empty"),
        ("blank.npy", {}, "as a NumPy array"),
        ("objects.npy", {}, "as a NumPy array"),
        (".", {}, "holds no pictures"),
        (".", {"sheet": "sheet.txt"}, "must end in"),
        ("vectors.npy", {"sheet": "sheet.jpg"}, "needs a folder"),
        ("vectors.npy", {"keep": [12]}, "Unknown row"),
        ("vectors.npy", {"keep": [1, 2], "n": 1}, "more than n"),
    ],
)
def test_bad_input_gets_one_message(stored, tmp_path, name, options, message):
    for blank in ("blank.txt", "blank.npy"):
        (tmp_path / blank).write_text("\n \n")
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    with pytest.raises(InputError, match=message):
        summarize_collection(tmp_path / name, **options)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "lines.txt").write_text("one\ntwo\n")
    with pytest.raises(MissingExtraError, match=r"\[embed\]"):
        summarize_collection(tmp_path / "lines.txt")
