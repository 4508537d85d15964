"""RecTools' SASRec on the next-item protocol of `benchmarks.events`, within a cap on its training time.

It needs an environment of its own, without thali: pip install torch 'rectools[torch]' 'pyarrow<18'

    python benchmarks/events_sasrec.py "$THALI_DATA/events/beauty.parquet" --minutes 28
"""

import argparse
import time

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="a Parquet file with user, position and item")
    parser.add_argument("--minutes", type=float, default=28, help="the cap on training")
    parser.add_argument("--users", type=int, help="keep only the first so many, for a quick try")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    seed_everything(0, verbose=False)

    log = pd.read_parquet(given.log).rename(columns={"user": "user_id", "item": "item_id"})
    log = log[log["user_id"].isin(log["user_id"].unique()[: given.users])]
    log = log.assign(weight=1.0, datetime=pd.to_datetime(log["position"], unit="s"))
    is_last = log["position"] == log.groupby("user_id")["position"].transform("max")
    dataset, hidden = Dataset.construct(log[~is_last]), log[is_last]

    trainer = Trainer(
        max_time={"seconds": round(60 * given.minutes)}, max_epochs=200, accelerator="cpu", logger=False,
        enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
    )  # fmt: skip
    # The sizes and the dropout are those that the literature uses on Amazon's reviews, with the full cross-entropy.
    # Histories are cut at the length that holds 95% of them, as padding would only use up the time.
    longest = int(min(log.groupby("user_id").size().quantile(0.95), 200))
    model = SASRecModel(
        n_factors=64, n_blocks=2, n_heads=1, dropout_rate=0.5, session_max_len=longest, loss="softmax", lr=0.002,
        batch_size=128, get_trainer_func=lambda: trainer,
    )  # fmt: skip
    start = time.perf_counter()
    model.fit(dataset)
    fitted = time.perf_counter()
    lists = model.recommend(hidden["user_id"], dataset, k=10, filter_viewed=True, on_unsupported_targets="ignore")
    listed = time.perf_counter()
    ranks = lists.merge(hidden, on=["user_id", "item_id"])["rank"]
    print(
        f"SASRec: ndcg@10={(1 / np.log2(ranks + 1)).sum() / len(hidden):.4f} users={len(hidden)}",
        f"epochs={model.fit_trainer.current_epoch} fit_seconds={fitted - start:.0f} list_seconds={listed - fitted:.0f}",
    )


if __name__ == "__main__":
    main()
