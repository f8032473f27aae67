from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import build_method, create_batch


@parametrize_cases("fixmatch", "fixmatch_tie")
def test_fixmatch(case):
    inputs, params, expected = case["inputs"], case["params"], case["outputs"]
    weak, strong = to_tensor(inputs["z_weak"]), to_tensor(inputs["z_strong"], grad=True)
    batch = create_batch(inputs["y_l"], labelled=to_tensor(inputs["z_l"]), weak=weak, strong=strong)
    method, _ = build_method(
        "fixmatch", weak.shape[1], {"threshold": params["tau"], "unlabelled_weight": params["lam"]}
    )
    outcome = method(batch)
    total = sum(outcome.losses.values())
    total.backward()
    assert_close(outcome.losses["unlabelled"], params["lam"] * expected["unsup"], case)
    assert_close(total, expected["total"], case)
    assert_close(strong.grad, expected["grad_z_strong"], case)
    assert outcome.targets.weight.tolist() == expected["mask"]
    assert outcome.targets.classes.tolist() == expected["pseudo_label"]

    supervised, _ = build_method("labels_only", weak.shape[1])
    assert_close(sum(supervised(batch).losses.values()), expected["sup"], case)
