"""Pictures and sentences as vectors of length 1, from a pretrained model on Hugging Face or in a folder."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from thali.errors import InputError, examples, import_extra, shown
from thali.numerics.arrays import Array
from thali.numerics.threads import blocks

PICTURE_MODEL = "facebook/dinov2-small"
TEXT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_PICTURE_BATCH = 8
_TEXT_BATCH = 32
_USUAL_TOKENS = 256  # for a model that does not say how many it was trained on

# How Sentence Transformers makes one vector of a text's tokens x width, by its name for each way.
_POOLINGS: dict[str, Callable[[Array], Array]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / np.sqrt(len(states)),
    "weightedmean": lambda states: np.average(states, axis=0, weights=np.arange(1, len(states) + 1)),
    "lasttoken": lambda states: states[-1],
}
_FLAG_ENDINGS = ("", "_token", "_tokens")


def embed_pictures(pictures: Iterable[Any], model: str | None) -> Array:
    """Embed RGB Pillow images, of which only a few are held at a time."""
    name = model or PICTURE_MODEL
    with _loading(name, "pictures") as (transformers, source):
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        network = _network(transformers, source)
    network = getattr(network, "vision_model", network)  # the half of a model like CLIP that sees
    has_class_token = any("cls_token" in key or "class_embedding" in key for key in network.state_dict())

    vectors, pictures = [], iter(pictures)
    while batch := list(islice(pictures, _PICTURE_BATCH)):
        # The pooled output will not do: a classifier's checkpoint leaves that layer random.
        states = network(processor(batch, return_tensors="pt")["pixel_values"]).last_hidden_state.numpy()
        if states.ndim == 4:  # a convolutional network's channels x height x width
            vectors.append(_unit(states.mean(axis=(2, 3))))
        else:
            vectors.append(_unit(states[:, 0] if has_class_token else states.mean(axis=1)))
    return np.concatenate(vectors) if vectors else np.zeros((0, 1), np.float32)


def embed_texts(texts: Sequence[str], model: str | None, advance: Callable[[int], None]) -> Array:
    name = model or TEXT_MODEL
    with _loading(name, "texts") as (transformers, source):
        network = _network(transformers, source)
        if network.main_input_name != "input_ids" or network.config.is_encoder_decoder:
            raise ValueError("it is not a text encoder")
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        poolings = [_POOLINGS[mode] for mode in _pooling_modes(transformers, source)]
        declared = _settings(transformers, source, "sentence_bert_config.json").get("max_seq_length")
    network = getattr(network, "text_model", network)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
    positions = getattr(network.config, "max_position_embeddings", _USUAL_TOKENS)
    longest = min(declared or _USUAL_TOKENS, tokenizer.model_max_length, positions)

    order, vectors = np.argsort([len(text) for text in texts], kind="stable"), []  # like lengths need little padding
    for part in blocks(len(texts), _TEXT_BATCH):
        batch = [texts[row] for row in order[part]]
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        states, lengths = network(**tokens).last_hidden_state.numpy(), tokens["attention_mask"].sum(1).tolist()
        for padded, length in zip(states, lengths, strict=True):
            vectors.append(np.concatenate([pool(padded[: max(length, 1)]) for pool in poolings]))
        advance(len(batch))
    return _unit(np.array(vectors, np.float32)[np.argsort(order)])


@contextmanager
def _loading(name: str, kind: str) -> Iterator[tuple[Any, str]]:
    """Yield the transformers package, hushed, and the name to load. Turn its failures into one message."""
    import_extra("torch", "embed")
    transformers = import_extra("transformers", "embed")
    logging, folder = transformers.utils.logging, Path(name).expanduser()
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers, str(folder) if folder.is_dir() else name
    except Exception as error:  # the hub, the network and each model's loader raise classes of their own
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot load {shown(name)} as a model of {kind}: {reason}. Give the name of one on Hugging Face, which "
            "needs a connection the first time, or a folder that holds one."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _network(transformers: Any, source: str) -> Any:
    network = transformers.AutoModel.from_pretrained(source, trust_remote_code=False, dtype="float32")
    return network.eval().requires_grad_(False)


def _settings(transformers: Any, source: str, file: str) -> dict[str, Any]:
    """Read one of the files that Sentence Transformers saves beside a model. Other models have none."""
    with suppress(OSError):
        return json.loads(Path(transformers.utils.cached_file(source, file)).read_bytes())
    return {}


def _pooling_modes(transformers: Any, source: str) -> list[str]:
    """Ask a Sentence Transformers model how it was trained to pool. Other models are averaged over their tokens."""
    settings = _settings(transformers, source, "1_Pooling/config.json")
    # Older releases saved a flag for each mode, such as "pooling_mode_cls_token", in place of a name or a list.
    flagged = [mode for mode in _POOLINGS if any(settings.get(f"pooling_mode_{mode}{end}") for end in _FLAG_ENDINGS)]
    named = settings.get("pooling_mode") or flagged or "mean"
    modes = [named] if isinstance(named, str) else named
    if unknown := [mode for mode in modes if mode not in _POOLINGS]:
        raise ValueError(f"it pools its tokens by {examples(unknown)}, which thali does not know")
    return modes


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
