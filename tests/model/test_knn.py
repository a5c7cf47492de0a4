import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from knntune.trainables.relation.candidate_pool import sample_candidate_pool
from knntune.trainables.relation.knn import compute_soft_knn, normalize_slots

seeds = st.integers(0, 2**31)


def create_distances(seed, query_count=3, candidate_count=12):
    rng = np.random.default_rng(seed)
    return torch.tensor(
        np.stack([rng.permutation(candidate_count) / candidate_count for _ in range(query_count)])
    ).float()


@given(seeds, st.integers(1, 12))
def test_soft_knn_tends_to_top_k_as_temperature_falls(seed, k):
    s = create_distances(seed)
    exact = torch.nn.functional.one_hot(s.argsort(-1)[:, :k], 12).float()
    assert (compute_soft_knn(s, k, 1) - exact).abs().max() > 0.5
    for temperature in (1e-3, 1e-6):
        assert (compute_soft_knn(s, k, temperature) - exact).abs().max() < 1e-4


@given(seeds, st.sampled_from([1.0, 0.3]))
def test_soft_knn_matches_algorithm_1(seed, temperature):
    s = create_distances(seed).double()
    logits, expected = -s / temperature, []
    for _ in range(5):
        expected.append(logits.softmax(-1))
        logits = logits + torch.log(1 - expected[-1])
    torch.testing.assert_close(compute_soft_knn(s, 5, temperature), torch.stack(expected, 1))


def test_soft_knn_passes_gradcheck():
    s, allowed = create_distances(0).double().requires_grad_(), create_distances(1) > 0.2
    assert torch.autograd.gradcheck(lambda s: compute_soft_knn(s, 4, 0.2, allowed), s)


@given(seeds, st.sampled_from([1e-6, 0.1, 10]), st.integers(0, 12))
def test_soft_knn_stays_finite_with_fewer_candidates_than_k(seed, temperature, count):
    s, allowed = create_distances(seed).requires_grad_(), create_distances(seed + 1) * 12 < count - 0.5
    w = compute_soft_knn(s, 8, temperature, allowed)
    (w * torch.arange(12)).sum().backward()
    assert w.isfinite().all() and s.grad.isfinite().all()
    assert not w.transpose(1, 2)[~allowed].any()


def test_distance_is_one_minus_cosine_averaged_over_slots():
    a, b = torch.randn(2, 1, 3, 5)
    torch.testing.assert_close(
        (normalize_slots(a) @ normalize_slots(b).T)[0], torch.cosine_similarity(a, b, -1).mean(-1)
    )


@given(seeds, st.integers(2, 40), st.booleans())
def test_pool_excludes_query_and_its_duplicates(seed, size, is_symmetric):
    rng = np.random.default_rng(seed)
    duplicate_ids, batch = rng.integers(0, 20, 30), rng.choice(30, 8, replace=False)
    pool = sample_candidate_pool(batch, np.arange(30), duplicate_ids, size, rng, is_symmetric)
    for query, allowed in zip(pool.row_indices if is_symmetric else batch, pool.allowed, strict=True):
        assert duplicate_ids[query] not in duplicate_ids[pool.row_indices[allowed]]
        assert allowed.sum() == min(size, (duplicate_ids[pool.row_indices] != duplicate_ids[query]).sum())


def test_pool_gives_each_query_uniform_subset():
    rng, counts = np.random.default_rng(0), np.zeros(20)
    for _ in range(2000):
        batch = np.concatenate([[0], 1 + rng.choice(19, 7, replace=False)])
        pool = sample_candidate_pool(batch, np.arange(20), np.arange(20), 5, rng, is_symmetric=True)
        counts[pool.row_indices[pool.allowed[0]]] += 1
    assert counts[0] == 0
    np.testing.assert_allclose(counts[1:] / 2000, 5 / 19, atol=0.04)
