from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import balancing as bl
from balancing import constraints as c
from tests.problems import compute_l1_distance, make_tilted_problem, solve_reference

VARIANTS = [c.MaxWeight(2, relative=True), c.ExactBalance(["b"]), c.NormBall(0.01), c.Signed()]


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
def test_a_solution_round_trips(tmp_path, convert_matrix):
    problem = make_tilted_problem(random_penalty=True, constraints=VARIANTS, names=[*"abcdeé"])
    solution = bl.solve(replace(problem, moments=convert_matrix(problem.moments)))
    bl.save(solution, tmp_path / "solution.npz")
    loaded = bl.load(tmp_path / "solution.npz")
    assert np.array_equal(loaded.weights, solution.weights)
    assert (loaded.objective, loaded.prices) == (solution.objective, solution.prices)
    assert (loaded.solver, loaded.problem.names) == (solution.solver, problem.names)
    assert (loaded.iterations, loaded.seconds) == (solution.iterations, solution.seconds)
    assert loaded.certificate.optimal


def test_third_party_weights_are_certified_on_load(tmp_path):
    problem, path = make_tilted_problem(), tmp_path / "problem.npz"
    bl.save(problem, path)
    arrays = dict(np.load(path, allow_pickle=False))
    assert arrays["format_version"] == 1
    assert np.array_equal(arrays["moments"], bl.load(path).moments)
    for weights, is_optimal in ((solve_reference(problem), True), (np.full(200, 0.005), False)):
        np.savez(path, weights=weights, gap=0.0, **arrays)
        assert bl.load(path).certificate.optimal == is_optimal


def test_a_file_of_version_1_loads():
    loaded = bl.load(Path(__file__).with_name("solution_v1.npz"))
    assert loaded.problem.constraints == (c.MaxWeight(2, relative=True), c.ExactBalance(["b"]))
    reference = solve_reference(loaded.problem, lambda w, r: [w >= 0, w <= 0.1, r[1] == 0])
    assert compute_l1_distance(loaded.weights, reference) < 1e-6
    assert (loaded.iterations, loaded.seconds) == (None, None)
    assert len(loaded.prices) == 2


def test_unsupported_content_raises_input_error(tmp_path):
    path = tmp_path / "file.npz"
    with pytest.raises(bl.InputError, match="user-defined"):
        bl.save(make_tilted_problem(constraints=[c.Custom(lambda w: [])]), path)
    assert not list(tmp_path.iterdir())
    for arrays, message in (
        ({"format_version": 2}, "upgrade"),
        ({"weights": [1.0]}, "format_version"),
        ({"format_version": np.array([{}])}, "pickle"),
    ):
        np.savez(path, **arrays)
        with pytest.raises(bl.InputError, match=message):
            bl.load(path)
    path.write_text("not an archive")
    with pytest.raises(bl.InputError, match="cannot be loaded"):
        bl.load(path)


@pytest.mark.parametrize(
    "constraints",
    [[c.MaxWeight(0.008)], [c.NormBall(0.0053)], [c.L1Imbalance(), c.BalanceWithin(0.004)]],
    ids=str,
)
def test_third_party_weights_get_prices_from_the_reference_solution(tmp_path, constraints):
    problem, path = make_tilted_problem(lam=1000, constraints=constraints), tmp_path / "problem.npz"
    solution = bl.solve(problem)
    bl.save(problem, path)
    np.savez(path, weights=solution.weights, **dict(np.load(path)))
    (price,), (expected,) = bl.load(path).prices, solution.prices
    assert price.binds == expected.binds
    assert price.price == pytest.approx(expected.price, rel=1e-4)


@pytest.mark.parametrize("keeps_dual", [False, True])
@pytest.mark.parametrize("error", [1e-7, 1e-3, 1.0, np.nan])
def test_prices_do_not_depend_on_the_accuracy_of_third_party_weights(tmp_path, error, keeps_dual):
    problem, path = make_tilted_problem(constraints=[c.MaxWeight(0.008)]), tmp_path / "file.npz"
    solution = bl.solve(problem)
    bl.save(solution if keeps_dual else problem, path)
    weights = ((1 - error) * solution.weights + error / 200).astype(np.float32)
    np.savez(path, **dict(np.load(path)) | {"weights": weights})
    relaxed = bl.solve(replace(problem, constraints=[c.MaxWeight(0.008 + 1e-8)]))
    (price,) = bl.load(path).prices
    assert price.binds
    assert price.price == pytest.approx((solution.objective - relaxed.objective) / 1e-8, rel=1e-3)


def test_dual_variables_use_the_keys_of_version_1(tmp_path):
    path = tmp_path / "solution.npz"
    solution = bl.solve(make_tilted_problem(constraints=[c.L1Imbalance(), c.BalanceWithin(0.004)]))
    bl.save(solution, path)
    with np.load(path) as arrays:
        keys = {key for key in arrays if key.startswith("dual_")}
    assert keys == {"dual_point", "dual_ridge", "dual_cut", "dual_room", "dual_prices"}
    assert bl.load(path).prices == solution.prices


def test_a_subclass_of_a_storable_constraint_is_not_saved(tmp_path):
    class MaxWeight(c.MaxWeight):
        pass

    with pytest.raises(bl.InputError, match="user-defined"):
        bl.save(make_tilted_problem(constraints=[MaxWeight(0.5)]), tmp_path / "problem.npz")


@pytest.mark.parametrize("write_arrays", [np.savez, np.savez_compressed])
def test_a_truncated_or_corrupt_file_raises_input_error(tmp_path, write_arrays):
    problem, path = make_tilted_problem(row_count=5, moment_count=2), tmp_path / "problem.npz"
    write_arrays(path, format_version=1, moments=problem.moments, target=problem.target, lam=1.0)
    content = path.read_bytes()
    for length in range(0, len(content), 37):
        path.write_bytes(content[:length])
        with pytest.raises(bl.InputError, match="cannot be loaded"):
            bl.load(path)
    error_count = 0
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0xFF]) + content[index + 1 :])
        try:
            loaded = bl.load(path)
        except bl.InputError:
            error_count += 1
        else:  # the byte is unused metadata, such as a timestamp
            assert np.array_equal(loaded.moments, problem.moments)
    assert error_count > len(content) / 2
