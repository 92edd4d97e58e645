import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from builders import quick_start, run
from monai_lesionseg import MSDCANet, MSLUnet
from monai_lesionseg.networks.cost import cost_of
from monai_lesionseg.networks.msdcanet_blocks import AttentionGate, AxialShift, DCBlock, ResASPP, TokenizedMLP
from monai_lesionseg.networks.mslunet_blocks import GlobalResponseNorm, LKEBlock, MSEBlock, TripletAttention

SMALL = {MSDCANet: {"features": "S"}, MSLUnet: {"features": (8, 8, 16), "decoder_features": (8, 8)}}
VARIANTS = [
    (MSDCANet, {}),
    (MSDCANet, {"dc_block": False}),
    (MSDCANet, {"res_aspp": False}),
    (MSDCANet, {"attention_gate": False}),
    (MSDCANet, {"mlp_levels": ()}),
    (MSDCANet, {"mlp_levels": (2, 3, 4)}),
    (MSDCANet, {"dilations": (1, 2)}),
    (MSDCANet, {"patch_size": 4, "strides": (2, 2, 2, 1)}),
    (MSDCANet, {"patch_size": 4, "stem": (4, 8)}),
    (MSLUnet, {}),
    (MSLUnet, {"mse": False}),
    (MSLUnet, {"lke": False}),
    (MSLUnet, {"attention": False}),
    (MSLUnet, {"patch_size": 2}),
]


def gelu(x):
    return x * (1 + math.erf(x / math.sqrt(2))) / 2


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def plain(block, weight=1.0):
    """The block with one weight in every kernel, no biases, and batch norms that change nothing."""
    for module in block.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.constant_(module.weight, weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
        elif isinstance(module, nn.BatchNorm2d):
            module.running_var.fill_(1 - module.eps)
    return block.eval().requires_grad_(False)


def pixel(*channels):
    """A one-pixel image, on which a padded kernel is its centre tap."""
    return torch.tensor(channels, dtype=torch.float32).view(1, -1, 1, 1)


def assert_values(tensor, expected):
    assert tensor.flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_dc_block_adds_two_chains_of_a_sixth_a_third_and_a_half():
    block = plain(DCBlock(1, 6))
    for convolution, *_ in block.steps:
        convolution.weight.chunk(2)[1].fill_(2)
    # One branch gives 1 | 1 1 | 2 2 2, and the other 2 | 4 4 | 16 16 16.
    assert_values(block(pixel(1)), [3, 5, 5, 18, 18, 18])


def test_attention_gate_scales_the_skip():
    gate = plain(AttentionGate(2))
    assert_values(gate(pixel(1, -2), pixel(3, -1)), [3 * sigmoid(1), -sigmoid(1)])
    assert_values(gate(pixel(-5, -2), pixel(3, -1)), [1.5, -0.5])


@pytest.mark.parametrize("along_width", [True, False])
def test_axial_shift_moves_five_groups_and_fills_with_zeros(along_width):
    line = torch.tensor([1.0, 2, 3, 4]).view((1, 1, 1, 4) if along_width else (1, 1, 4, 1))
    shifted = AxialShift(10, along_width=along_width)(line.repeat(1, 10, 1, 1)).view(10, 4)
    expected = [[3, 4, 0, 0], [2, 3, 4, 0], [1, 2, 3, 4], [0, 1, 2, 3], [0, 0, 1, 2]]
    assert shifted[::2].tolist() == shifted[1::2].tolist() == expected


def test_tokenized_mlp_follows_equations_1_to_4():
    block = plain(TokenizedMLP(1, 5))
    block.tokenize[0].weight.copy_(pixel(1, 2, 3, 4, 5).view(5, 1, 1, 1))
    block.mix_height.weight[1:] = 0
    # Only the unshifted third channel survives on one pixel: 3 -> GELU(3) -> added to the first token.
    assert_values(block(pixel(1)), F.layer_norm(torch.tensor([1 + gelu(3), 2, 3, 4, 5]), [5]).tolist())


def test_res_aspp_reaches_as_far_as_each_rate():
    impulse = torch.zeros(1, 1, 1, 30)
    impulse[..., 0] = 1
    expected = [2 if x == 0 else 0.25 if x in (4, 8, 16, 24) else 0 for x in range(30)]
    assert_values(plain(ResASPP(1, 1, (4, 8, 16, 24)))(impulse), expected)


def test_mse_block_runs_its_cascades_in_opposite_directions():
    # GELU is the identity this far above 0, so the cascades are running sums.
    rising, falling = [10, 30, 60, 100], [100, 90, 70, 40]
    expected = [x + a + b for x, a, b in zip([10, 20, 30, 40], rising, falling, strict=True)]
    assert_values(plain(MSEBlock(4))(pixel(10, 20, 30, 40)), expected)


def test_global_response_norm_scales_by_relative_energy():
    grn = GlobalResponseNorm(2).requires_grad_(False)
    grn.gamma += 1
    grn.beta += 0.5
    x = torch.tensor([[[[3.0, 4]], [[9, 12]]]])  # Norms 5 and 15, whose mean is 10.
    assert_values(grn(x), [5, 6.5, 23, 30.5])


def test_lke_block_follows_equations_4_to_7():
    y1 = gelu(0.5 * 2)
    y2 = gelu(0.5 * (y1 + 2))
    assert_values(plain(LKEBlock(1), 0.5)(pixel(2)), [gelu(4 * 0.5 * y2 + 2)])


def test_triplet_attention_averages_three_gates():
    attention = plain(TripletAttention(), 0.1)
    # Over the channels, max 3 and mean 2. Over height or width, both channels lie under the 7x7 kernel: 2 * (1 + 3).
    weight = (sigmoid(0.5) + 2 * sigmoid(0.8)) / 3
    assert_values(attention(pixel(1, 3)), [weight, 3 * weight])


@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_every_variant_takes_any_size_trains_every_weight_and_scripts(kind, options):
    torch.manual_seed(0)
    network = kind(spatial_dims=2, in_channels=3, out_channels=4, **SMALL[kind] | options)
    image = torch.randn(2, 3, 67, 45)
    logits = network(image)
    assert logits.shape == (2, 4, 67, 45)
    logits.square().mean().backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters())
    assert network.eval()(image[:1, :, :1, :1]).shape == (1, 4, 1, 1)
    torch.testing.assert_close(network(image)[:1], network(image[:1]), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.jit.script(network)(image), network(image), atol=1e-4, rtol=1e-4)
    if options:
        assert repr(network) != repr(kind(2, 3, 4, **SMALL[kind]))


@pytest.mark.parametrize(
    ("kind", "options", "millions", "gmacs"),
    [
        (MSLUnet, {}, 2.21, 5.70),
        (MSDCANet, {"features": "S"}, 0.36, 0.23),
        (MSDCANet, {"features": "M"}, 1.89, 1.12),
        (MSDCANet, {"features": "L"}, 5.66, 3.68),
    ],
)
def test_cost_is_as_documented(kind, options, millions, gmacs):
    with torch.device("meta"):
        cost = cost_of(kind(in_channels=3, **options), (3, 256, 256))
    assert (round(cost.parameters / 1e6, 2), round(cost.gmacs, 2)) == (millions, gmacs)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (MSLUnet, {"spatial_dims": 3}, "got 3"),
        (MSLUnet, {"features": (8, 8)}, "one fewer"),
        (MSDCANet, {"features": "XL"}, "'XL'"),
        (MSDCANet, {"mlp_levels": (5,)}, "between 1 and 4"),
        (MSDCANet, {"stem": (8, 8), "patch_size": 3}, "divides 4, got 3"),
    ],
)
def test_bad_arguments_are_quoted(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(**options)


def test_bare_names_resolve_in_a_config():
    code = """
import monai_lesionseg
from monai.bundle import ConfigParser
for name in ("MSLUnet", "MSDCANet"):
    print(type(ConfigParser({"net": {"_target_": name}}).get_parsed_content("net")).__name__)
"""
    assert run("-c", code, env=quick_start()).stdout.split() == ["MSLUnet", "MSDCANet"]
