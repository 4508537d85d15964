"""The calls to transformers, on tiny networks with random weights, so that nothing is downloaded."""

import json

import numpy as np
import pytest

from thali.errors import InputError
from thali.media.embedding import embed_pictures, embed_texts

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


def test_pictures_are_embedded_with_only_the_packages_of_the_extra(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**TINY)).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "BitImageProcessor"}')
    pictures = [pillow.new("RGB", size, colour) for size, colour in [((40, 30), "red"), ((9, 9), "blue")]]
    red, blue, larger_red = embed_pictures([*pictures, pictures[0].resize((80, 60))], str(tmp_path))
    assert red @ larger_red == pytest.approx(1, abs=1e-5)
    assert red @ blue < 0.999
