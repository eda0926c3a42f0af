"""A model gives the answers of what it was made from, or an error, whatever happens to the files since."""

import shutil

import pandas as pd
import pytest
from support import ROOT, options, predictions

import socialrec_spark as socialrec
from socialrec_spark import InputError, TrustWMF, TrustWMFModel, WeightedALS, WeightedALSModel, open_run
from socialrec_spark.cli.main import main

FORMAT_1 = ROOT / "tests/formats/format_1"


@pytest.mark.slow
def test_overwriting_a_folder_changes_neither_an_earlier_load_nor_spoils_a_later(sample, tmp_path):
    path, pairs = str(tmp_path / "model"), sample.test_frame
    first, second = (WeightedALS(maxIter=2).fit(sample.train_frame.where(f"user % 3 != {n}")) for n in (0, 1))
    first.save(path)
    loaded = WeightedALSModel.load(path)
    second.write().overwrite().save(path)
    for found, expected in ((WeightedALSModel.load(path), second), (loaded, first)):
        pd.testing.assert_frame_equal(predictions(found, pairs), predictions(expected, pairs))


@pytest.mark.slow
def test_a_fitted_model_ignores_later_changes_to_its_inputs(spark, sample, tmp_path):
    path = str(tmp_path / "ratings")
    sample.train_frame.write.parquet(path)
    als = WeightedALS(maxIter=2).fit(spark.read.parquet(path))
    lazy = TrustWMF(feedback="implicit", listIter=1, listTrust=False).fit(spark.read.parquet(path))
    before = predictions(als, sample.test_frame)
    sample.train_frame.where("user > 100").write.mode("overwrite").parquet(path)
    pd.testing.assert_frame_equal(predictions(als, sample.test_frame), before)
    assert {row.user for row in lazy.recommend(1).collect()} == set(sample.train.user)


@pytest.mark.slow
def test_a_loaded_model_outlives_its_folder(spark, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "models/kgr_given_groups", tmp_path / "model")
    model = socialrec.KGRModel.load(str(folder))
    shutil.rmtree(folder)
    expected = pd.read_parquet(FORMAT_1 / "answers/kgr_given_groups/predictions.parquet")
    found = predictions(model, spark.createDataFrame(expected[["user", "item", "rating"]]))
    pd.testing.assert_frame_equal(found, expected.sort_values(["user", "item"], ignore_index=True), atol=1e-5)


def without(source, file, tmp_path):
    copy = shutil.copytree(source, tmp_path / str(len(list(tmp_path.iterdir()))))
    (copy / file.relative_to(source)).unlink()
    return str(copy)


@pytest.mark.slow
def test_every_missing_or_damaged_file_is_named(tmp_path):
    saved = tmp_path / "saved"
    socialrec.KGRModel.load(str(FORMAT_1 / "models/kgr_given_groups")).save(str(saved))
    files = [path for path in saved.rglob("*") if path.is_file() and not path.name.startswith((".", "_"))]
    assert {"users", "items", "vectors", "entries", "groups", "model.json"} <= {
        file.relative_to(saved).parts[0] for file in files
    }
    for file in files:
        with pytest.raises(InputError, match=f"part '{file.relative_to(saved).parts[0]}'.* is incomplete"):
            socialrec.KGRModel.load(without(saved, file, tmp_path))
    next(saved.glob("vectors/*.parquet")).write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"part 'vectors'.* has 4 bytes"):
        socialrec.KGRModel.load(str(saved))


@pytest.mark.parametrize(
    ("model", "part", "place"),
    [
        ("trust_wmf", "users", 0),
        ("trust_wmf", "vectors", 1),
        ("trust_wmf", "entries", 0),
        ("trust_wmf", "entries", -1),
        ("kgr", "machine/kernel", 0),
        ("kgr", "machine/support", 1),
    ],
)
def test_format_1_is_checked_against_its_counts(spark, tmp_path, model, part, place):
    source, kind = FORMAT_1 / "models" / model, socialrec.KGRModel if model == "kgr" else TrustWMFModel
    with pytest.raises(InputError, match=f"part '{part}'.* is incomplete"):
        kind.load(without(source, sorted(source.glob(f"{part}/*.parquet"))[place], tmp_path))


@pytest.mark.slow
def test_an_opened_run_is_never_mixed_with_its_replacement(spark, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    run = open_run(spark, folder)
    cached = run.predictions.cache()
    rows = cached.count()
    next(folder.glob("neighbours/*.parquet")).unlink()
    with pytest.raises(InputError, match=r"'neighbours'.* is incomplete"):
        run.neighbours.count()

    pd.read_parquet(FORMAT_1 / "inputs/test.parquet").head(10).to_parquet(tmp_path / "test.parquet")
    asked = options(model=FORMAT_1 / "run", test=tmp_path / "test.parquet", top=0, output=folder)
    assert main(["recommend", *asked, "--overwrite", "--set", "report=false"]) == 0
    assert open_run(spark, folder).predictions.count() == 10 < rows
    cached.unpersist()
    for part in ("predictions", "model"):
        with pytest.raises(InputError, match="replaced or deleted"):
            getattr(run, part)


def test_the_scoring_job_refuses_test_rows_that_the_model_trained_on(spark, tmp_path, capfd):
    asked = options(model=FORMAT_1 / "run", test=FORMAT_1 / "inputs/train.parquet", top=0, output=tmp_path / "run")
    assert main(["recommend", *asked]) == 2
    assert f"trained on {len(pd.read_parquet(FORMAT_1 / 'inputs/train.parquet')):,} of the" in capfd.readouterr().err
