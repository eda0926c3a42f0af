"""What pooling ratings into groups before splitting them does to KGR's error.

    python benchmarks/kgr_leak.py RATINGS TRUST

The LEAKING order puts one person's rating into training cells and test cells alike, so its figures say nothing of
how well the method predicts. It exists only here.
"""

import argparse
import tempfile

import pandas as pd

from socialrec_spark import KGR, start_session
from socialrec_spark.data.inputs import load_inputs
from socialrec_spark.data.sources import InputSettings, Sources
from socialrec_spark.engine.matrix import Matrix
from socialrec_spark.engine.solvers.factors import rmse
from socialrec_spark.features.factorisation import fit_biases
from socialrec_spark.features.preparing import prepare
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.models.kgr.groups import grouped, groups_of
from socialrec_spark.models.kgr.settings import KGRSettings
from socialrec_spark.pipeline.request import read_config

TEST_SHARE = 0.2
PAPER, DEFAULT = KGRSettings.parse(read_config("kgr_paper")), KGRSettings(maxGroupSize=0)
FORMS = {
    "paper preset, item-based": PAPER,
    "paper preset, group-based": PAPER.replace(variant="kgr_group"),
    "default": DEFAULT.replace(degree=DEFAULT.power),
}


def errors(training: TrainingSet, held_out: Matrix, size: int) -> dict[str, float]:
    """RMSE on group ratings. With groups of `size` 1, `training` holds group ratings already."""
    biases = fit_biases(grouped(training, DEFAULT.replace(maxGroupSize=size)))
    found = {"biases on group ratings": rmse(held_out, biases.predict(held_out))}
    for name, form in FORMS.items():
        settings = KGR.choose_settings(training, form.replace(maxGroupSize=size))
        predicted = KGR.train(training, settings).predict_groups(held_out)
        found[name] = rmse(held_out, predicted.map(lambda columns: columns["prediction"]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ratings")
    parser.add_argument("trust")
    sources = Sources(**vars(parser.parse_args()))
    with tempfile.TemporaryDirectory() as scratch:
        people = prepare(load_inputs(start_session(), sources, InputSettings(), scratch), DEFAULT)
        honest, leaking = (rated.slice(0, TEST_SHARE, 0) for rated in (people, grouped(people, DEFAULT)))
        orders = {
            "split, then pool": errors(honest.rest, groups_of(people, DEFAULT).ratings(honest.held_out).store(), 0),
            "LEAKING: pool, then split": errors(leaking.rest, leaking.held_out, 1),
        }
    print(pd.DataFrame(orders).to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
