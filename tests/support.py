"""What several test files share."""

import os
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

from socialrec_spark.kernels.sparse import SparseRows

ROOT = Path(__file__).parents[1]


class Data:
    """The same tables in pandas and in Spark."""

    def __init__(self, spark, train, test, trust):
        self.train, self.test, self.trust = train, test, trust
        self.train_frame, self.test_frame, self.trust_frame = (frame(spark, table) for table in (train, test, trust))

    def save(self, folder):
        """Write the tables, and return a job's options for them."""
        for name in ("train", "test", "trust"):
            getattr(self, name).to_parquet(folder / f"{name}.parquet", index=False)
        return {"ratings": folder / "train.parquet", "trust": folder / "trust.parquet", "test": folder / "test.parquet"}


def fashions(users=500, items=300, picks=14_000, seed=0):
    """Ratings over 1,000 days, and the catalogue. Interest in an item fades within weeks of its release, and users
    prefer one of five categories."""
    random = np.random.default_rng(seed)
    user, day = random.integers(0, users, picks), random.uniform(0, 1_000, picks)
    age = day[:, None] - np.linspace(-100, 1_000, items)
    appeal = np.where(age > 0, -age / 40, -np.inf) + 2.0 * (np.arange(items) % 5 == user[:, None] % 5)
    item = (appeal + random.normal(0, 0.7, items) + random.gumbel(size=age.shape)).argmax(axis=1)
    rating = np.clip(np.rint(random.normal(3.5, 1, picks)), 1, 5)
    ratings = pd.DataFrame({"user": user, "item": item, "rating": rating, "time": (1.6e9 + day * 86_400).astype(int)})
    catalogue = pd.DataFrame({"item": range(items)})
    catalogue["category"], catalogue["title"] = (
        [f"c{k % 5}" for k in range(items)],
        [f"<b>No. {k}" for k in range(items)],
    )
    return ratings.sort_values("time").drop_duplicates(["user", "item"]), catalogue


def frame(spark, table):
    made = spark.createDataFrame(table).coalesce(2).cache()
    made.count()
    return made


def rows_of(dense, mask):
    pattern = scipy.sparse.csr_matrix(mask)
    return SparseRows(pattern.indptr.astype(np.int64), pattern.indices, dense[mask])


def predictions(model, pairs):
    return model.transform(pairs).toPandas().sort_values(["user", "item"]).reset_index(drop=True)


def rmse(table, column="prediction"):
    return float(np.sqrt(((table[column] - table.rating) ** 2).mean()))


def options(**values):
    return [f"--{key.replace('_', '-')}={value}" for key, value in values.items()]


def read(run, table, *order):
    found = pd.read_parquet(run / table)
    return found.sort_values(list(order or ("user", "item"))).reset_index(drop=True)


def submit(job, arguments, spark_options=(), environment=None, **popen):
    """Start spark-submit as a user would, from the environment that runs the tests."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["spark-submit", *spark_options, str(ROOT / "jobs" / f"{job}.py"), *arguments]
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=os.environ | {"PATH": path} | (environment or {}), **(quiet | popen))


def finish(process, status=0):
    output, _ = process.communicate(timeout=900)
    assert process.returncode == status, output[-4000:]
    return output


def kept_table(output, name, compute, publish=True):
    with output.resumable(name, publish) as step:
        if not step.done:
            step.save_table(compute())
    return step.table()


def kept_value(output, name, compute):
    with output.resumable(name, publish=False) as step:
        if not step.done:
            step.save_value(compute(), "value")
    return step.value("value")


def kept_folder(output, name, write):
    with output.resumable(name) as step:
        if not step.done:
            write(step.folder)


@contextmanager
def jobs_of(spark):
    """A list that, after the block, holds the ids of the Spark jobs that this thread ran in it."""
    context, group, jobs = spark.sparkContext, uuid.uuid4().hex, []
    context.setJobGroup(group, "")
    try:
        yield jobs
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    context._jsc.sc().listenerBus().waitUntilEmpty()
    jobs += context.statusTracker().getJobIdsForGroup(group)


def shuffled_bytes(spark, jobs):
    tracker, store = spark.sparkContext.statusTracker(), spark.sparkContext._jsc.sc().statusStore()
    stages = {stage for job in jobs for stage in tracker.getJobInfo(job).stageIds}
    return sum(store.lastStageAttempt(stage).shuffleWriteBytes() for stage in stages)
