"""Tiny random models give the same logits and tokens as with Transformers' own attention."""

import pytest

SMALL = dict(
    vocab_size=99, pad_token_id=0, bos_token_id=1, eos_token_id=None, initializer_range=0.2
)
DECODER = SMALL | dict(
    hidden_size=64,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=16,
)
# The last two have a soft cap and sinks, which "sdpa" lacks.
MODELS = {
    "gpt2": ("sdpa", SMALL | dict(n_embd=64, n_layer=2, n_head=4)),
    "llama": ("sdpa", DECODER),
    "gemma2": ("eager", DECODER | dict(sliding_window=5, attn_logit_softcapping=0.5)),
    "gpt_oss": ("eager", DECODER | dict(sliding_window=5, num_local_experts=4)),
}


@pytest.fixture
def compare(torch, transformers):
    def generate(name, implementation, tokens, **options):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(name, **MODELS[name][1])
        model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=implementation
        )
        result = model.eval().generate(
            tokens,
            attention_mask=(tokens != 0).long(),
            max_new_tokens=6,
            do_sample=False,
            return_dict_in_generate=True,
            output_logits=True,
            **options,
        )
        return result.sequences, result.logits

    def compare(name, padding, **options):
        tokens = torch.randint(2, 99, (2, 12))
        tokens[0, :padding] = 0
        actual = generate(name, "xe_attention", tokens, **options)
        expected = generate(name, MODELS[name][0], tokens, **options)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)

    return compare


@pytest.mark.parametrize("name", MODELS)
def test_greedy_generation_in_a_left_padded_batch(name, compare):
    compare(name, padding=5)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_without_padding_there_is_no_mask(cache, compare):
    compare("llama", padding=0, cache_implementation=cache)


def test_an_encoder_and_a_decoder_with_a_position_bias(torch, transformers):
    tokens = torch.randint(2, 99, (2, 12))
    tokens[0, 8:] = 0
    results = []
    for implementation in ("xe_attention", "eager"):
        torch.manual_seed(0)
        config = transformers.T5Config(
            vocab_size=99, d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=4
        )
        model = transformers.AutoModel.from_config(config, attn_implementation=implementation)
        results.append(model.eval()(tokens, tokens != 0, tokens[:, :11]).last_hidden_state)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_window_applies_even_if_the_model_makes_no_mask(torch, transformers):
    forward = transformers.AttentionInterface()["xe_attention"]
    x = torch.randn(1, 2, 12, 16)
    band = torch.ones(12, 12, dtype=bool).tril().triu(-4)
    expected = torch.nn.functional.scaled_dot_product_attention(x, x, x, band).transpose(1, 2)
    for queries in (12, 1):
        actual, _ = forward(None, x[:, :, -queries:], x, x, None, sliding_window=5)
        torch.testing.assert_close(actual, expected[:, -queries:])
