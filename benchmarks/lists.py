"""How good the lists are on the papers' own splits, and what each signal adds on validation rows."""

import json
import shutil
import subprocess
from functools import partial

import pandas as pd
from harness import Bench, timed

from jobs import ROOT, input_options, submit
from socialrec_spark import SocialRanker
from socialrec_spark.features.preparing import prepare
from socialrec_spark.models.base.columns import cleaned
from socialrec_spark.models.social_ranker.learning import learn_scorer
from socialrec_spark.models.social_ranker.training import find_examples

# Each leaves out the signals whose names contain one of these.
_ABLATIONS = {
    "the item ridge's signals": ("_items", "propagated"),
    "liking and rarity": ("liked", "rare"),
    "propagation": ("propagated",),
    "fitted links": ("fitted",),
    "raters' activity": ("rater_activity",),
}


def published(bench: Bench) -> None:
    """The main job on each split in the folder that --data names."""
    for split in sorted(path.parent for path in bench.data().glob("*/train.parquet")):
        output = bench.folder / split.name
        shutil.rmtree(output, ignore_errors=True)
        options = *input_options(split), "--feedback=implicit", "--top=20", f"--output={output}"
        command = submit(ROOT / "jobs/trust_wmf.py", *options)
        seconds, _ = timed(partial(subprocess.run, command, check=True, capture_output=True))
        metrics = pd.read_parquet(output / "metrics").query("segment == 'all'")
        print(f"{split.name}, {seconds:.0f} s: {json.loads((output / 'run.json').read_text())['ranker']}")
        print(metrics.pivot_table("value", "model", "metric")[["recall", "ndcg"]].round(4), flush=True)


def ablation(bench: Bench) -> None:
    """NDCG@10 on the ranker's validation slice, over the same candidates. No test row is used."""
    train, _, trust = bench.tables()
    ranker = SocialRanker(feedback="implicit")
    with cleaned(train, trust, ranker.columns, ranker.settings) as inputs:
        examples = find_examples(prepare(inputs, ranker.settings), ranker.settings)
    print("All signals:", learn_scorer(examples, 0).validation)
    for title, parts in _ABLATIONS.items():
        kept = tuple(name for name in examples.candidates.names if not any(part in name for part in parts))
        print(f"Without {title}:", learn_scorer(examples, 0, kept).validation["ndcg"], flush=True)
