"""Every recommendation method, by name. The jobs, `compare`, loading and the contract tests all go by this table."""

from pyspark.sql import SparkSession

from socialrec_spark.errors import InputError
from socialrec_spark.io.storage import Location
from socialrec_spark.models.base.estimator import Recommender
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.blend.estimator import Blend
from socialrec_spark.models.influence_mf import InfluenceMF
from socialrec_spark.models.kgr.estimator import KGR
from socialrec_spark.models.persistence.saved_folder import SavedFolder
from socialrec_spark.models.social_ranker.estimator import SocialRanker
from socialrec_spark.models.trust_wmf import TrustWMF
from socialrec_spark.progress import stage

METHODS: dict[str, type[Recommender]] = {
    method.name: method for method in (TrustWMF, InfluenceMF, KGR, Blend, SocialRanker)
}


def load_model(spark: SparkSession, folder: Location) -> RecommenderModel:
    """A saved model of whichever method."""
    saved = SavedFolder.open(spark, folder).metadata()["class"]
    for method in METHODS.values():
        if method.model_type.__name__ == saved:
            with stage("Loading the model"):
                return method.model_type.read().session(spark).load(str(folder))
    raise InputError(f"{folder} holds a {saved}, which is not a model of a recommendation method.")
