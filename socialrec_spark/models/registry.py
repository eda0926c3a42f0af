"""Every recommendation method, by name."""

from pyspark.sql import SparkSession

from socialrec_spark.errors import InputError
from socialrec_spark.models.blend.estimator import Blend
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.influence_mf import InfluenceMF
from socialrec_spark.models.kgr.estimator import KGR
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.ml import saved_metadata
from socialrec_spark.models.saved_folder import SavedFolder
from socialrec_spark.models.trust_wmf import TrustWMF
from socialrec_spark.storage import Location

METHODS: dict[str, type[Recommender]] = {method.name: method for method in (TrustWMF, InfluenceMF, KGR, Blend)}


def load_model(spark: SparkSession, folder: Location) -> RecommenderModel:
    """A saved model of whichever method."""
    saved = saved_metadata(SavedFolder.open(spark, folder))["class"].rpartition(".")[2]
    for method in METHODS.values():
        if method.model_type.__name__ == saved:
            return method.model_type.read().session(spark).load(str(folder))
    raise InputError(f"{folder} holds a {saved}, which is not a model of a recommendation method.")
