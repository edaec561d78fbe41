import pytest
import torch

import repdiag
from repdiag.tasks.scan.decoding import Answer, Decoder
from repdiag.tasks.scan.grammar import Example
from repdiag.tasks.scan.model import END, IGNORED

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def task(make_task, fit):
    """Partly trained, so that its answers differ in content and length."""
    task = make_task(steps=150, batch_size=16, learning_rate=1e-2)
    fit(task)
    return task


def logits_of(task, examples):
    rows = task.vocabulary.rows(examples, CPU)
    with torch.no_grad():
        return task.model(rows.tokens)


def test_rows_score_the_actions_and_the_end_alone(task):
    examples = [Example(("jump", "twice"), ("I_JUMP", "I_JUMP")), Example(("jump",), ("I_JUMP",))]
    rows, jump = task.vocabulary.rows(examples, CPU), task.vocabulary.actions.index("I_JUMP")
    assert rows.targets.tolist() == [
        [IGNORED, IGNORED, jump, jump, END],
        [IGNORED, jump, END, IGNORED, IGNORED],
    ]
    positions = torch.tensor([[0, 1, 0, 1, 2], [0, 0, 1, 2, 3]])
    assert torch.equal(task.model(rows.tokens), task.model(rows.tokens, positions))


def test_cached_batched_decoding_equals_rerunning_each_command_alone(task):
    commands = [example.command for example in task.split.test[::12]]
    expected, confidences = [], []
    for command in commands:
        actions, confidence = (), 1.0
        while len(actions) < 7:
            probability, token = logits_of(task, [Example(command, actions)])[0, -1].softmax(dim=0).max(dim=0)
            confidence *= probability.item()
            if not token:
                break
            actions += (task.vocabulary.actions[token],)
        expected.append(actions)
        confidences.append(confidence)
    with torch.no_grad():
        answers = Decoder(task.model, 7).answers([Example(command, ()) for command in commands])
    assert [answer.generated for answer in answers] == expected
    assert [answer.confidence for answer in answers] == pytest.approx(confidences, rel=1e-4, abs=0)
    assert len({len(actions) for actions in expected}) > 1


def test_padding_and_skipped_columns_change_no_logit(task):
    short, long = Example(("jump",), ("I_JUMP",)), task.split.test[5]
    together = logits_of(task, [short, long])
    torch.testing.assert_close(together[:1, :3], logits_of(task, [short]))
    rows = task.vocabulary.rows([short, long], CPU)
    torch.testing.assert_close(task.model(rows.tokens, first=1), together[:, 1:])


def test_attention_maps_are_those_of_torchs_own_attention(task):
    rows, layer = task.vocabulary.rows([task.split.test[5]], CPU), task.model.layer(1)
    with repdiag.capture(task.model, ["layers.1.attention_norm", "layers.1.merge"]) as codes:
        task.model(rows.tokens)
    reference = torch.nn.MultiheadAttention(16, 2, bias=False, batch_first=True)
    reference.load_state_dict({"in_proj_weight": layer.qkv.weight, "out_proj.weight": layer.merge.weight})
    x = codes["layers.1.attention_norm"]
    mask = torch.nn.Transformer.generate_square_subsequent_mask(x.shape[1])
    output, weights = reference(x, x, x, attn_mask=mask, average_attn_weights=False)
    torch.testing.assert_close(codes["layers.1.merge"], output)
    torch.testing.assert_close(layer.attention(task.model.states(rows.tokens, 1)[0]), weights)


@pytest.mark.parametrize(
    ("generated", "score"), [("abc", 1), ("ab", 2 / 3), ("abcccc", 1 / 2), ("xbc", 2 / 3), ("", 0)]
)
def test_token_accuracy_counts_missing_and_surplus_actions(generated, score):
    answer = Answer((), tuple("abc"), tuple(generated))
    assert (answer.token_accuracy, answer.exact) == (pytest.approx(score), score == 1)


def test_frozen_layers_and_heads_stay_bit_identical_while_the_rest_learns(make_task, fit):
    task = make_task(freeze=["layer0", "layer0.head0", "layer1.head1"])
    before = {name: weights.clone() for name, weights in task.model.state_dict().items()}
    fit(task)
    moved = {name: weights != before[name] for name, weights in task.model.state_dict().items()}
    assert all(moved[name].any() != name.startswith("layers.0") for name in moved)
    assert moved["layers.1.qkv.weight"].view(3, 2, -1).any(2).tolist() == [[True, False]] * 3
    assert moved["layers.1.merge.weight"].T.reshape(2, -1).any(1).tolist() == [True, False]


def test_an_ablated_head_or_layer_has_no_effect(make_task):
    task = make_task(ablate=["layer0.head1", "layer1"])
    examples, weights = task.split.test[:5], task.model.layer(0).merge.weight.data
    before = logits_of(task, examples)
    weights[:, 8:] += torch.arange(16.0)[:, None]
    task.model.layer(1).mlp[2].bias.data += torch.arange(16.0)
    assert torch.equal(logits_of(task, examples), before)
    weights[:, :8] += torch.arange(16.0)[:, None]
    assert not torch.allclose(logits_of(task, examples), before)


def test_ablation_for_testing_leaves_training_alone(make_task, fit):
    whole, later, always = (
        make_task(**options)
        for options in ({}, {"ablate": "layer0.head0", "ablate_when": "testing"}, {"ablate": "layer0.head0"})
    )
    losses = [float(fit(task)[-1]["loss"]) for task in (whole, later, always)]
    assert losses[0] == losses[1] != losses[2]
    assert not torch.allclose(logits_of(whole, whole.split.test[:5]), logits_of(later, whole.split.test[:5]))
