"""Gradients and dropout through PyTorch's autograd, against attention that is written out."""

import numpy as np
import pytest

import xeflash

CLOSE = dict(atol=1e-4, rtol=1e-4)


@pytest.fixture
def leaves(torch):
    return lambda *shapes: [torch.randn(shape, requires_grad=True) for shape in shapes]


@pytest.fixture
def qkv(leaves):
    return leaves(*[(2, 4, 20, 16)] * 3)


def gradients(torch, results, inputs):
    """Of a loss that weighs each element of each result differently."""
    results = results if isinstance(results, tuple) else (results,)
    weighed = (x * torch.arange(x.numel()).view(x.shape).cos() for x in results)
    return torch.autograd.grad(sum(x.sum() for x in weighed), inputs)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_input_gets_its_gradient(torch, leaves, compiled):
    inputs = leaves((2, 4, 20, 16), (2, 2, 20, 16), (2, 2, 20, 16), (4, 1, 20), (4,), (4, 39))

    def fused(q, k, v, bias, sinks, table):
        def relative(score, b, h, i, j):
            return score + table[h, i - j + 19]

        options = dict(causal=True, bias=bias, sinks=sinks, score_mod=relative, return_lse=True)
        return xeflash.attention(q, k, v, **options)

    def written_out(q, k, v, bias, sinks, table):
        offsets = torch.arange(20)[:, None] - torch.arange(20)
        scores = q @ k.repeat_interleave(2, 1).mT / 4 + bias + table[:, offsets + 19]
        scores = scores.masked_fill(offsets < 0, -torch.inf)
        lse = torch.logaddexp(scores.logsumexp(-1), sinks[:, None])
        return (scores - lse[..., None]).exp() @ v.repeat_interleave(2, 1), lse

    if compiled:
        fused = torch.compile(fused, backend="aot_eager", fullgraph=True)
    actual, expected = (gradients(torch, f(*inputs), inputs) for f in (fused, written_out))
    torch.testing.assert_close(actual, expected, **CLOSE)


@pytest.mark.slow
def test_ragged_batches(torch, leaves):
    inputs = leaves(*[(20, 4, 16)] * 3)
    entry = torch.arange(20) >= 7
    actual = xeflash.attention_varlen(*inputs, [0, 7, 20], [0, 7, 20])
    heads = (x.transpose(0, 1) for x in inputs)
    expected = torch.nn.functional.scaled_dot_product_attention(*heads, entry[:, None] == entry)
    results = (gradients(torch, x, inputs) for x in (actual, expected.transpose(0, 1)))
    torch.testing.assert_close(*results, **CLOSE)


@pytest.mark.slow
def test_gradients_for_each_sample(torch, qkv):
    def per_sample(function):
        def loss(q, k, v):
            return function(q, k, v).square().sum()

        of_the_sum = torch.func.grad(lambda *x: torch.vmap(loss)(*x).sum(), (0, 1, 2))
        return torch.vmap(torch.func.grad(loss, (0, 1, 2)))(*qkv), of_the_sum(*qkv)

    expected = per_sample(lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v)
    torch.testing.assert_close(per_sample(xeflash.attention), expected, **CLOSE)


@pytest.mark.slow
def test_the_backward_function_is_an_operator_too(torch, qkv):
    out, lse = xeflash.attention(*qkv, return_lse=True)
    dout, expected = out.detach(), torch.autograd.grad(out, qkv, out.detach())
    compiled = torch.compile(xeflash.attention_backward, backend="eager", fullgraph=True)
    for function in (xeflash.attention_backward, compiled):
        torch.testing.assert_close(function(dout, *qkv, out, lse)[:3], expected)


@pytest.mark.slow
def test_dropout_follows_the_seed_and_survives_checkpoints(torch, qkv):
    from torch.utils.checkpoint import checkpoint

    def layer(q, k, v):
        return xeflash.torch.scaled_dot_product_attention(q, k, v, dropout_p=0.3)

    def step(function, seed=1):
        torch.manual_seed(seed)
        for x in qkv:
            x.grad = None
        (out := function(*qkv)).square().sum().backward()
        return out, *(x.grad for x in qkv)

    expected = step(layer)
    assert not torch.equal(step(layer, seed=2)[0], expected[0])
    # The result is linear in V, so this holds only if both passes drop the same scores.
    torch.testing.assert_close((expected[3] * qkv[2]).sum(), 2 * expected[0].square().sum())
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for function in (
        compiled,
        lambda *x: checkpoint(layer, *x, use_reentrant=False),
        lambda *x: checkpoint(layer, *x, use_reentrant=True),
    ):
        torch.testing.assert_close(step(function), expected, atol=0, rtol=0)
    assert not torch.equal(compiled(*qkv), compiled(*qkv))


def test_what_has_no_gradient_is_refused(torch, qkv):
    q, k, v = qkv
    (dq,) = torch.autograd.grad(xeflash.attention(*qkv).sum(), q, create_graph=True)
    with pytest.raises(xeflash.Error, match="no second derivative"):
        dq.sum().backward()
    out = xeflash.attention_paged(q, k, v, [[0], [1]], [20, 9])
    with pytest.raises(xeflash.Error, match="through attention_paged"):
        out.sum().backward()
    with pytest.raises(xeflash.Error, match="k requires a gradient"):
        xeflash.attention(q.detach().numpy(), k, v)
    with pytest.raises(xeflash.Error, match="none flows through quantize"):
        xeflash.quantize(k)


def test_int8_is_left_out_where_a_gradient_may_be_needed(torch, leaves, one_device):
    qkv = leaves(*[(1, 1, 384, 16)] * 3)

    def results(precision):
        out = xeflash.attention(*qkv, precision=precision, device=one_device)
        with xeflash.torch.enable(precision):
            fused, _ = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*qkv)
        return out, fused, *gradients(torch, out, qkv)

    assert all(map(torch.equal, results("int8"), results(None)))


def test_a_device_keeps_the_target_that_was_named(leaves, compilations):
    (q,) = leaves((1, 1, 3, 8))
    device = xeflash.find_device("sim:xe2", "xe-lp")
    xeflash.attention(q, q, q, device=device).sum().backward()
    assert [each.target for *_, each in compilations] == ["xe-lp", "xe-lp"]


@pytest.mark.parametrize("kind", [np.int32, np.uint64])
def test_a_seed_may_be_one_of_numpys_integers(torch, qkv, kind):
    first, second = (xeflash.attention(*qkv, dropout=0.5, seed=seed) for seed in (3, kind(3)))
    assert torch.equal(first, second)


def test_wanted_may_be_any_iterable_while_autograd_follows(qkv):
    out, lse = xeflash.attention(*qkv, return_lse=True)
    found = xeflash.attention_backward(out, *qkv, out, lse, wanted=iter(["q"]))
    assert found.q is not None and found.k is None
    with pytest.raises(xeflash.Error, match="wanted can only name"):
        xeflash.attention_backward(out, *qkv, out, lse, wanted=0)


def test_a_paged_call_needs_its_lengths_while_autograd_follows(torch, qkv):
    with pytest.raises(xeflash.Error, match="kv_lengths is needed"):
        xeflash.attention_paged(*qkv, torch.zeros((1, 1), dtype=torch.int32), None)
