from benchmarks.policy_success import run_trials


def test_the_shipped_policy_often_succeeds_alone_and_needs_its_cameras(serve, shipped):
    endpoint = serve(shipped)
    alone, blind = (run_trials(endpoint, condition, 6, seed=0) for condition in ("alone", "blank"))
    assert sum(card.outcome == "success" for card in alone) >= 3
    assert sum(card.outcome == "success" for card in blind) <= 1
