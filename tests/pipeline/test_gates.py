import pytest

from socialrec_spark.pipeline.gates import GateSettings, failed_gates, shrunken_inputs


def record(ratings=100, trust=50, users=20, **headline):
    inputs = {"ratings": {"rows": ratings, "users": users}} | ({"trust": {"rows": trust}} if trust else {})
    return {"headline": headline, "inputs": inputs}


BEFORE = record(rmse=1.0, ndcg=0.3)
BY_TIME = {"split": {"kind": "time"}}
AT_RANDOM = {"settings": {"split": "holdout"}}  # as formats 1 to 3 record it


@pytest.mark.parametrize(
    ("settings", "now", "previous", "failures"),
    [
        ({}, record(1, 1, rmse=9.0), BEFORE, []),
        ({"maxRmse": 1, "minNdcg": 0.3}, BEFORE, None, []),
        ({"maxRmse": 0, "minNdcg": 0.4}, BEFORE, None, ["RMSE 1 is worse", "NDCG 0.3 is worse"]),
        ({"maxRmseRise": 0.1, "maxNdcgDrop": 0.1}, record(rmse=1.1, ndcg=0.2), BEFORE, []),
        ({"maxRmseRise": 0.1, "maxNdcgDrop": 0.1}, record(rmse=1.11, ndcg=0.19), BEFORE, ["1 to 1.11", "0.3 to 0.19"]),
        ({"maxRmseRise": 0, "maxNdcgDrop": 0}, record(rmse=0.5, ndcg=0.9), BEFORE, []),
        ({"maxRmseRise": 0, "maxInputShrink": 0}, BEFORE, None, []),
        ({"maxRmse": 2, "maxNdcgDrop": 0.1}, record(rmse=float("nan")), None, ["no RMSE", "no NDCG"]),
        ({"maxRmseRise": 0.1}, BEFORE, record(), ["latest good run measured no RMSE"]),
        ({"maxNdcgDrop": 0, "maxRmse": 1}, record(rmse=2.0, ndcg=0.1) | BY_TIME, BEFORE | AT_RANDOM, ["RMSE 2 is"]),
        ({"maxNdcgDrop": 0}, record(ndcg=0.1) | BY_TIME, BEFORE | {"settings": {"split": "time"}}, ["0.3 to 0.1"]),
        ({"maxNdcgDrop": 0}, record(ndcg=0.1) | {"split": {"kind": "holdout"}}, BEFORE | AT_RANDOM, ["0.3 to 0.1"]),
    ],
)
def test_gates(settings, now, previous, failures):
    found = failed_gates(GateSettings.parse(settings), now, previous)
    assert len(found) == len(failures)
    assert all(part in message for part, message in zip(failures, found, strict=True))


@pytest.mark.parametrize(
    ("settings", "now", "previous", "message"),
    [
        ({}, record(50, 25, 10), BEFORE, None),
        ({}, record(49), BEFORE, "ratings from 100 to 49."),
        ({}, record(users=9), BEFORE, "users from 20 to 9."),
        ({}, record(trust=24), BEFORE, "trust edges from 50 to 24."),
        ({}, record(1, 1, 1), None, None),
        ({}, record(1, 1, 1), BEFORE | {"generated_sample": True}, None),
        ({}, record(users=1), record(users=None), None),  # format 1 did not count them
        ({"maxInputShrink": 1}, record(1, None, 1), BEFORE, None),
        ({"maxInputShrink": 0.29}, record(71, 500), BEFORE, None),
        ({"maxInputShrink": 0.29}, record(70, None), BEFORE, "ratings from 100 to 70, trust edges from 50 to 0."),
    ],
)
def test_shrunken_inputs(settings, now, previous, message):
    found = shrunken_inputs(GateSettings.parse(settings), now, previous)
    assert [message in one and "maxInputShrink=1" in one for one in found] == [True] * bool(message)
