"""The groups of one Training and their ratings, each computed once. Ratings are split before they get here."""

from socialrec_spark.blocks.space import Space
from socialrec_spark.graph.groups import Groups
from socialrec_spark.models.kgr.settings import LEAST_LENT, LENT_PER_USER, KGRSettings
from socialrec_spark.models.training import Training
from socialrec_spark.progress import stage


def groups_of(training: Training, settings: KGRSettings) -> Groups:
    space, size = training.space, settings.maxGroupSize

    def whole() -> Groups:
        if space.groups is not None:
            return Groups.of_table(space, space.groups, settings.seed)
        network = training.network if settings.personal else training.trust
        return Groups.of_trust(space, network.trustees if network else None, settings.seed)

    if size == 1:
        return Groups.of_trust(space, None, settings.seed)
    groups = training.once(("groups", settings.seed), whole)
    return groups.capped(size) if size else groups


def settled_size(training: Training, settings: KGRSettings) -> int:
    if settings.maxGroupSize is not None or training.space.groups is not None:
        return settings.maxGroupSize or 0
    budget = max(LEAST_LENT, LENT_PER_USER * training.space.users.size)
    return groups_of(training, settings).cap_for(training.user_counts, budget)


def grouped(training: Training, settings: KGRSettings) -> Training:
    """The groups' ratings, as if each group were a user."""

    def compute() -> Training:
        with stage("Group ratings"):
            groups = groups_of(training, settings)
            space = Space(training.space.layout, groups.index, training.space.items)
            bounds = training.scale.low, training.scale.high
            return Training(space, groups.ratings(training.by_user).store(), None, bounds)

    if settings.maxGroupSize == 1:
        return training
    return training.once(("group ratings", settings.maxGroupSize, settings.seed), compute)
