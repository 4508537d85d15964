"""The calls to transformers, on tiny networks with random weights, so that nothing is downloaded."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from thali.errors import DataWarning, InputError
from thali.media.embedding import embed_pictures, embed_texts
from thali.media.tables import embed_table

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TEXTS = ["tea and milk and jam", "jam", "milk and tea"]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A model's folder, and the states of each text's tokens when it is run alone, with no padding."""
    folder = tmp_path_factory.mktemp("encoder")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tea", "milk", "jam", "and"]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)}, padding_side="left")
    torch.manual_seed(0)
    network = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **TINY)).eval()
    tokenizer.save_pretrained(folder)
    network.save_pretrained(folder)
    (folder / "1_Pooling").mkdir()
    alone = [network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach().numpy() for text in TEXTS]
    return folder, alone


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({}, lambda states: states.sum(0)),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode": "lasttoken", "pooling_mode_mean_tokens": True}, lambda states: states[-1]),
        ({"pooling_mode": "weightedmean"}, lambda states: np.arange(1, len(states) + 1) @ states),
        ({"pooling_mode": ["mean", "max"]}, lambda states: np.r_[states.mean(0), states.max(0)]),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_max_tokens": True},
            lambda states: np.r_[states.max(0), states.sum(0) / len(states) ** 0.5],
        ),
    ],
)
def test_tokens_are_pooled_as_sentence_transformers_saved_it(encoder, settings, pool):
    folder, alone = encoder
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(settings))
    expected = np.array([pool(states) / np.linalg.norm(pool(states)) for states in alone])
    np.testing.assert_allclose(embed_texts(TEXTS, str(folder), lambda _: None), expected, atol=1e-5)


def test_an_unknown_pooling_is_refused(encoder):
    (encoder[0] / "1_Pooling" / "config.json").write_text('{"pooling_mode": "median"}')
    with pytest.raises(InputError, match="pools its tokens by 'median'"):
        embed_texts(TEXTS, str(encoder[0]), lambda _: None)


@pytest.fixture
def reader(encoder, tmp_path):
    return str(shutil.copytree(encoder[0], tmp_path / "model", ignore=shutil.ignore_patterns("1_Pooling")))


def test_a_model_gets_no_more_tokens_than_it_declares(reader):
    texts = ["tea and milk and jam", "tea and milk", "tea and jam"]
    assert len(np.unique(embed_texts(texts, reader, lambda _: None).round(4), axis=0)) == 3
    Path(reader, "sentence_bert_config.json").write_text('{"max_seq_length": 5}')  # with [CLS] and [SEP]
    long, cut, other = embed_texts(texts, reader, lambda _: None)
    assert long == pytest.approx(cut, abs=1e-5) and other != pytest.approx(cut, abs=1e-3)


def test_a_table_keeps_its_columns_and_gains_one_of_vectors(reader, write, tmp_path):
    products = write("sku;Title;price;kind\n007;tea and milk;1,50;jam\n008;;2;\n009;jam;3;tea\n010;tea and milk;4;\n")
    with pytest.warns(DataWarning, match="1 row with nothing"):
        embed_table(products, tmp_path / "out.parquet", column="title", model=reader)
        joined = embed_table(products, tmp_path / "both.parquet", column=["title", "kind"], model=reader)
    table = pl.read_parquet(tmp_path / "out.parquet")
    assert table.drop("Title_vector").row(0) == ("007", "tea and milk", "1,50", "jam")
    assert table["Title_vector"].dtype == pl.Array(pl.Float32, 8) and table["Title_vector"][1] is None
    expected = embed_texts(["tea and milk", "jam", "tea and milk", "jam. tea"], reader, lambda _: None)
    np.testing.assert_allclose(table["Title_vector"].drop_nulls().to_numpy(), expected[:3], atol=1e-5)
    np.testing.assert_allclose(joined["Title_kind_vector"][2], expected[3], atol=1e-5)


@pytest.mark.parametrize(
    ("column", "output", "message"),
    [
        ("colour", "out.parquet", "'colour'.*'title'"),
        ("title", "out.csv", "must end in .parquet"),
        ("notes", "out.parquet", "blank in every row"),
        ("photo", "out.parquet", "fetches none"),
    ],
)
def test_what_cannot_be_embedded_is_refused_before_a_model_is_loaded(write, tmp_path, column, output, message):
    products = write("item,title,notes,photo\n1,tea,,https://shop.example/tea.jpg?v=1\n")
    with pytest.raises(InputError, match=message):
        embed_table(products, tmp_path / output, column=column, model=str(tmp_path))


@pytest.fixture
def viewer(tmp_path):
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**TINY)).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "BitImageProcessor"}')
    return str(tmp_path)


def test_a_column_of_file_names_is_embedded_as_pictures(viewer, tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    pictures = [pillow.new("RGB", (20, 20), colour) for colour in ("red", "blue")]
    pictures[0].save(tmp_path / "red.png")
    pictures[1].save(tmp_path / "blue.PNG")
    (tmp_path / "products.csv").write_text("item,photo\n1,red.png\n2,lost.png\n3,blue.PNG\n")
    with pytest.warns(DataWarning, match="lost.png|1 row"):
        table = embed_table(tmp_path / "products.csv", tmp_path / "out.parquet", column="photo", model=viewer)
    assert table["photo_vector"].is_null().to_list() == [False, True, False]
    np.testing.assert_allclose(table["photo_vector"].drop_nulls(), embed_pictures(pictures, viewer), atol=1e-5)


def test_pictures_are_embedded_with_only_the_packages_of_the_extra(viewer):
    pillow = pytest.importorskip("PIL.Image")
    pictures = [pillow.new("RGB", size, colour) for size, colour in [((40, 30), "red"), ((9, 9), "blue")]]
    red, blue, larger_red = embed_pictures([*pictures, pictures[0].resize((80, 60))], viewer)
    assert red @ larger_red == pytest.approx(1, abs=1e-5)
    assert red @ blue < 0.999
