from socialrec_spark.engine.memo import forget, memoised
from socialrec_spark.settings import Seeded


class Wider(Seeded):
    other: int = 0


class Owner:
    calls = 0

    @memoised
    def draw(self, settings: Seeded):
        self.calls += 1
        return settings


def test_a_result_is_identified_by_its_owner_and_the_settings_that_it_sees():
    owner, other = Owner(), Owner()
    assert owner.draw(Wider(seed=1)) == owner.draw(Wider(seed=1, other=2)) == other.draw(Seeded(seed=1))
    assert (owner.calls, other.calls) == (1, 1)
    forget(owner)
    assert type(owner.draw(Wider(seed=1))) is Seeded and owner.calls == 2


def test_only_the_latest_two_results_are_kept():
    owner = Owner()
    for seed in (1, 2, 1, 2, 3, 1):
        owner.draw(Seeded(seed=seed))
    assert owner.calls == 4
