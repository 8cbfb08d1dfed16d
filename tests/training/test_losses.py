"""Each loss and relaxation against an answer that is known."""

import itertools
import math
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")

from clearance import InputError
from clearance.models.training import losses, zonotope
from clearance.models.training.architecture import Geometry, plan
from clearance.models.training.chain import Chain, Layer
from clearance.models.training.data import Examples
from clearance.models.training.defences import Defences
from clearance.models.training.loop import new_chain, train
from clearance.models.training.measuring import latent_robustness
from clearance.models.training.recipes import Recipe
from clearance.models.training.zonotope import Zonotope, least_margins

cross_entropy = torch.nn.functional.cross_entropy


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def dense(weight, bias=0.0):
    weight = torch.tensor(weight)
    return Layer(Geometry(weight.shape[1:], weight.shape), weight, torch.zeros(len(weight)) + bias)


def random_case(layers="6,5", shape=(4,), count=30):
    inputs = torch.rand(count, *shape, generator=seeded())
    examples = Examples.of(inputs.numpy(), [number % 3 for number in range(count)], (0, 1))
    chain = new_chain(examples, layers)
    return chain, examples, examples.batch(chain, torch.arange(count))


def loss_of(defence, chain, batch, **changes):
    (stage,) = Defences(chain, Recipe.of(defence, 1, **changes), seeded()).stages()
    return float(stage.loss(batch, 1.0))


def test_pgd_at_radius_zero_is_ordinary_training():
    chain, examples, _ = random_case()
    natural, pgd = (train(chain, examples, Recipe.of(name, 30, epochs=10, radius=0.0)) for name in ("natural", "pgd"))
    assert all(map(torch.equal, natural.parameters(), pgd.parameters()))
    assert not torch.allclose(natural.layers[0].weight, chain.layers[0].weight)


def test_pgd_finds_the_worst_corner_of_a_linear_model_inside_the_domain():
    chain = Chain([dense([[1.0, -2.0], [0.0, 0.0]])], (2,))
    batch = Examples.of([[0.05, 0.5]], [0], (0, 1)).batch(chain, torch.arange(1))
    assert loss_of("pgd", chain, batch, radius=0.1) == pytest.approx(math.log(1 + math.exp(1.2)))


@pytest.mark.parametrize(("layers", "shape"), [("6,5", (4,)), ("conv3k3s2p1,conv2k2,5", (2, 6, 7))])
@pytest.mark.parametrize("radius", [0.01, 0.1, 0.5])
def test_the_dual_loss_is_never_below_pgd(layers, shape, radius):
    chain, _, batch = random_case(layers, shape)
    dual, attacked = (loss_of(name, chain, batch, radius=radius) for name in ("lp-dual", "pgd"))
    assert dual >= attacked - 1e-6 > loss_of("natural", chain, batch)


def test_the_greedy_bound_of_one_relu():
    chain = Chain([dense([[1.0]]), dense([[1.0], [0.0]])], (1,))
    box = Zonotope.box(torch.tensor([[-1.0]]), torch.tensor([[1.0]]))
    assert least_margins(chain, box, torch.tensor([0]), None).tolist() == [[0, -0.5]]


def test_the_zonotope_of_one_relu():
    identity = dense([[1.0]])
    after = Zonotope.box(torch.tensor([[-1.0]]), torch.tensor([[3.0]])).through([identity], None)
    assert (float(after.relaxed[0].slope), float(after.relaxed[0].height)) == (0.75, 0.375)
    assert [float(end) for end in after.bounds(identity, None)] == [-0.75, 3]


def test_bounds_are_attained_at_the_corners_of_the_zonotope():
    chain, _, batch = random_case("3,2,4", (2,))
    inner = batch.box(0.4).through(chain.layers[:2], None)
    corners = torch.tensor(list(itertools.product((-1.0, 1.0), repeat=7)))
    values = torch.stack([chain.layers[2](inner.point(corner.split([2, 3, 2]))) for corner in corners])
    assert all(step.height.any() for step in inner.relaxed)
    lower, upper = inner.bounds(chain.layers[2], None)
    assert ((lower - 1e-6 <= values) & (values <= upper + 1e-6)).all()
    unstable = (lower < 0) & (upper > 0)
    assert unstable.any()
    torch.testing.assert_close(lower[unstable], values.amin(0)[unstable])
    torch.testing.assert_close(upper[unstable], values.amax(0)[unstable])


def test_random_projections_estimate_the_bounds_of_a_wide_layer():
    chain, _, batch = random_case(f"20,{zonotope.WIDEST_EXACT + 1}", (10,))
    inner = batch.box(0.2).through(chain.layers[:1], None)
    lower, upper = inner.bounds(chain.layers[1], seeded())
    estimated, exact = (upper - lower) / 2, inner.extent(chain.layers[1].weight[None], torch.arange(30))
    assert not torch.equal(estimated, exact)
    assert float((estimated / exact).median()) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("text", ["conv2k3", "conv2k3s2p1", "conv3k2s3", "conv1k5s2p3", "conv2k1s2p1"])
def test_a_transposed_convolution_is_the_gradient(text):
    layer = Layer.random(plan(text, (2, 7, 8), 2)[0], seeded())
    matrix = torch.autograd.functional.jacobian(layer, torch.zeros(2 * 7 * 8))
    torch.testing.assert_close(layer.transposed(torch.eye(layer.size)), matrix)


def test_a_latent_attack_breaks_what_no_input_can():
    # The margin is relu(x) + 0.25, which the zonotope lets fall to -0.25.
    chain = Chain([dense([[1.0]]), dense([[1.0], [0.0]], torch.tensor([0.25, 0]))], (1,))
    examples = Examples.of([[0.0], [5.0]], [0, 0])
    assert latent_robustness(chain, examples, 1.0) == [1, 0.5]


def test_colt_freezes_one_more_layer_at_each_stage():
    chain, _, batch = random_case()
    stages = Defences(chain, Recipe.of("colt", 1), seeded()).stages()
    assert [len(stage.parameters) for stage in stages] == [6, 4, 2]
    assert stages[1].parameters[0] is chain.layers[1].weight
    assert stages[0].loss(batch, 1.0) > stages[0].loss(batch, 0.0)
    assert float(losses.instability(torch.tensor([[-1.0, 1, -2]]), torch.tensor([[3.0, 2, -1]]))) == 3


def test_identical_logits_pay_no_pairing_penalty():
    scores, labels = torch.tensor([[1.0, -2.0]]), torch.tensor([0])
    plain = float(cross_entropy(scores, labels))
    assert float(losses.logit_pairing(scores, scores, labels)) == pytest.approx(plain)
    assert float(losses.logit_pairing(scores, scores + 2, labels)) == pytest.approx(plain + 0.5 * 4)


def test_nothing_beats_the_largest_class_at_radius_one_half():
    examples = Examples.of([[0.0], [0.1], [0.2], [0.9], [1.0]], [0, 0, 0, 1, 1], (0, 1))
    recipe = Recipe.of("iterative", 5, radius=0.2, epochs=150, learning_rate=0.05)
    chain = train(new_chain(examples, "8"), examples, recipe)
    assert latent_robustness(chain, examples, 0.2)[0] == 1
    assert latent_robustness(chain, examples, 0.5)[0] <= 3 / 5


def test_the_iterative_radius_grows_to_the_recipes():
    chain = Chain([dense([[1.0], [0.0]])], (1,))
    batch = Examples.of([[0.0]], [0]).batch(chain, torch.arange(1))
    (stage,) = Defences(chain, Recipe.of("iterative", 1, radius=2.0), seeded()).stages()
    assert float(stage.loss(batch, 0.8)) == pytest.approx(math.log(1 + math.exp(2)))
    assert float(stage.loss(batch, 0.4)) == pytest.approx(math.log(1 + math.exp(1)))


def test_complement_entropy():
    scores = torch.tensor([[0.5, 0.25, 0.25]]).log()
    assert float(losses.complement_entropy(scores, torch.tensor([0]))) == pytest.approx(-0.7937, abs=5e-5)
    with pytest.raises(InputError, match="three classes"):
        Defences(Chain([dense([[1.0], [0.0]])], (1,)), Recipe.of("complement-entropy", 1), seeded()).stages()


def test_prototype_conformity():
    centres = torch.tensor([[0.0, 0.0], [3.0, 4.0]], requires_grad=True)
    loss = losses.prototype_conformity(torch.zeros(1, 2), centres, torch.tensor([0]))
    assert loss.item() == -10
    assert torch.autograd.grad(loss, centres)[0].isfinite().all()


def test_distillation_is_least_at_the_teachers_scores():
    teacher = torch.tensor([[100 * math.log(3), 0.0]])
    entropy = -(0.75 * math.log(0.75) + 0.25 * math.log(0.25))
    assert float(losses.distillation(teacher, teacher)) == pytest.approx(entropy)
    assert float(losses.distillation(2 * teacher, teacher)) > entropy


def test_scaling_the_logits_leaves_the_exact_radius_unchanged():
    import clearance
    from clearance.models.training.files import to_onnx

    chain, examples, _ = random_case()
    *hidden, last = chain.layers
    hot = replace(chain, layers=[*hidden, replace(last, weight=100 * last.weight, bias=100 * last.bias)])
    plain, scaled = (clearance.min_distortion(to_onnx(net), examples.inputs[0].numpy()) for net in (chain, hot))
    assert plain.status == scaled.status == "minimal"
    assert scaled.upper == pytest.approx(plain.upper, rel=2e-3)
