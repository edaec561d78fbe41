"""Tiny architectures with random weights, each with a padded batch and with the same rows alone.

Sizes coincide on purpose: there are as many rows as tokens, as target tokens, and as an image's patches.
"""

import dataclasses
from collections.abc import Callable

import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

LENGTHS, TARGET_LENGTHS = [3, 5, 2, 4, 5], [5, 2, 4, 3, 2]
TEXT = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT |= {"intermediate_size": 24, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
VISION = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 24}
VISION |= {"image_size": 12, "patch_size": 6}
PAIRED = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 24}
PAIRED |= {"decoder_ffn_dim": 24, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
PAIRED |= {"vocab_size": 30, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


@dataclasses.dataclass
class Entry:
    """blocks: the sites that people usually ask for.

    pixels: the sizes of those axes of positions that are as long in every row, as an image's are.
    """

    build: Callable
    inputs: Callable  # gives the batch, and a list of its rows alone
    blocks: list[str]
    pixels: tuple[int, ...] = ()


def hub(kind, **sizes):
    return lambda: transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))


def sequences(name, mask, make, lengths=LENGTHS, side="right"):
    """Inputs of unequal length. A mask in torch's style is true at padding."""

    def inputs():
        rows = [make(length) for length in lengths]
        batch = {name: pad_sequence(rows, batch_first=True, padding_side=side)}
        real = pad_sequence([torch.ones(n) for n in lengths], batch_first=True, padding_side=side)
        if mask:
            batch[mask] = real == 0 if "padding" in mask else real.long()
        return batch, [{name: row[None]} for row in rows]

    return inputs


def fixed(name, *shape):
    def inputs():
        rows = torch.randn(len(LENGTHS), *shape)
        return {name: rows}, [{name: row[None]} for row in rows]

    return inputs


def both(first, second):
    def inputs():
        (a, rows_a), (b, rows_b) = first(), second()
        return a | b, [x | y for x, y in zip(rows_a, rows_b, strict=True)]

    return inputs


def ids(length):
    return torch.randint(3, 30, (length,))


def vectors(length):
    return torch.randn(length, 8)


class Recurrent(nn.Module):
    def __init__(self, kind, packs, **options):
        super().__init__()
        self.embed, self.rnn, self.packs = nn.Embedding(30, 4), kind(4, 6, **options), packs

    def forward(self, input_ids):
        x = self.embed(input_ids if self.rnn.batch_first else input_ids.T)
        if self.packs:
            x = pack_padded_sequence(x, (input_ids > 0).sum(1), self.rnn.batch_first, enforce_sorted=False)
        return self.rnn(x)[0]


class SequenceFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention, self.mlp = nn.LayerNorm(8), nn.MultiheadAttention(8, 2), nn.Linear(8, 8)

    def forward(self, x, key_padding_mask=None):
        x = self.norm(x.transpose(0, 1))
        return self.mlp(x + self.attention(x, x, x, key_padding_mask)[0])


TOKENS = sequences("input_ids", "attention_mask", ids)
LEFT = sequences("input_ids", "attention_mask", ids, side="left")
TARGETS = sequences("decoder_input_ids", "decoder_attention_mask", ids, TARGET_LENGTHS)
SOUND = sequences("input_values", "attention_mask", torch.randn, [230, 400, 170, 310, 400])
SOURCE = sequences("src", "src_key_padding_mask", vectors)
SPEECH = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 4}
SPEECH |= TEXT | {"num_conv_pos_embedding_groups": 2}
LAYER = ["encoder.layer.0"]

ZOO = {
    "BERT": Entry(hub("bert", **TEXT), TOKENS, ["embeddings", *LAYER, "pooler"]),
    "RoBERTa, padded on the left": Entry(hub("roberta", **TEXT), LEFT, LAYER),
    "DeBERTa-v2": Entry(hub("deberta-v2", **TEXT, relative_attention=True), TOKENS, LAYER),
    "ConvBERT": Entry(hub("convbert", **TEXT, embedding_size=16, conv_kernel_size=3), TOKENS, ["embeddings"]),
    "XLNet, padded on the left": Entry(
        hub("xlnet", vocab_size=30, d_model=16, n_layer=1, n_head=2, d_inner=24), LEFT, ["layer.0"]
    ),
    "GPT-2, padded on the left": Entry(hub("gpt2", **TEXT), LEFT, ["h.0", "ln_f"]),
    "OPT": Entry(
        hub("opt", **TEXT, ffn_dim=24, word_embed_proj_dim=16),
        TOKENS,
        ["decoder.layers.0", "decoder.layers.0.fc1"],
    ),
    "BLOOM": Entry(hub("bloom", **TEXT), TOKENS, ["h.0"]),
    "Qwen3": Entry(
        hub("qwen3", **TEXT, num_key_value_heads=2, head_dim=8),
        TOKENS,
        ["layers.0", "layers.0.self_attn.q_norm"],
    ),
    "Mamba": Entry(hub("mamba", **TEXT, state_size=4), TOKENS, ["layers.0"]),
    "Mixtral": Entry(
        hub("mixtral", **TEXT, num_key_value_heads=2, num_local_experts=4),
        TOKENS,
        ["layers.0", "layers.0.mlp"],
    ),
    "T5": Entry(
        hub("t5", vocab_size=30, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2),
        both(TOKENS, TARGETS),
        ["encoder.block.0", "decoder.block.0"],
    ),
    "BART": Entry(hub("bart", **PAIRED), both(TOKENS, TARGETS), ["encoder.layers.0", "decoder.layers.0"]),
    "wav2vec 2.0": Entry(
        hub("wav2vec2", **SPEECH, feat_extract_norm="layer"), SOUND, ["feature_extractor", "encoder.layers.0"]
    ),
    "HuBERT, with group norm": Entry(hub("hubert", **SPEECH), SOUND, []),
    "Whisper": Entry(
        hub("whisper", **PAIRED, num_mel_bins=7, max_source_positions=5, decoder_start_token_id=1),
        both(fixed("input_features", 7, 10), TARGETS),
        ["encoder.layers.0", "decoder.layers.0"],
        (10, 5),
    ),
    "CLIP": Entry(
        hub("clip", text_config=TEXT, vision_config=VISION, projection_dim=8),
        both(TOKENS, fixed("pixel_values", 3, 12, 12)),
        ["text_model.encoder.layers.0", "vision_model.encoder.layers.0"],
        (2, 5),
    ),
    "DINOv2": Entry(hub("dinov2", **VISION), fixed("pixel_values", 3, 12, 12), LAYER, (2, 4, 5)),
    "ViT-MAE": Entry(
        hub("vit_mae", **VISION | {"patch_size": 2}), fixed("pixel_values", 3, 12, 12), [], (6, 36, 10)
    ),
    "timm ViT": Entry(
        lambda: timm.models.VisionTransformer(12, 6, embed_dim=24, depth=1, num_heads=3, num_classes=7),
        fixed("x", 3, 12, 12),
        ["patch_embed", "blocks.0"],
        (2, 4, 5),
    ),
    "timm ConvNeXt": Entry(
        lambda: timm.models.ConvNeXt(depths=(1, 1, 1, 1), dims=(6, 10, 12, 14), num_classes=7),
        fixed("x", 3, 64, 64),
        ["stem", "stages.0", "stages.3"],
        (16, 8, 4, 2),
    ),
    "timm Swin": Entry(
        lambda: timm.models.SwinTransformer(
            32, embed_dim=18, depths=(2,), num_heads=(3,), window_size=4, num_classes=7
        ),
        fixed("x", 3, 32, 32),
        ["layers.0.blocks.0", "layers.0"],
        (8, 64, 16, 4),
    ),
    "torchvision ResNet": Entry(
        lambda: torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=7),
        fixed("x", 3, 32, 32),
        ["layer1", "layer4"],
        (16, 8, 4, 2),
    ),
    "torchvision DenseNet": Entry(
        lambda: torchvision.models.DenseNet(6, (2, 1), 11, bn_size=2, num_classes=7),
        fixed("x", 3, 32, 32),
        ["features.denseblock1", "features.denseblock2"],
        (16, 8, 4),
    ),
    "torchvision ViT": Entry(
        lambda: torchvision.models.VisionTransformer(12, 6, 1, 2, 16, 24, num_classes=7),
        fixed("x", 3, 12, 12),
        ["encoder.layers.encoder_layer_0"],
        (2, 5),
    ),
    "LSTM, packed": Entry(
        lambda: Recurrent(nn.LSTM, True, bidirectional=True), sequences("input_ids", None, ids), ["rnn"]
    ),
    "GRU": Entry(lambda: Recurrent(nn.GRU, False, batch_first=True), TOKENS, ["rnn"]),
    "GRU, bidirectional": Entry(lambda: Recurrent(nn.GRU, False, bidirectional=True), TOKENS, ["embed"]),
    "MultiheadAttention": Entry(
        SequenceFirst, sequences("x", "key_padding_mask", vectors), ["attention", "mlp"]
    ),
    "TransformerEncoder": Entry(
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 1),
        SOURCE,
        ["layers.0"],
    ),
    "Transformer": Entry(
        lambda: nn.Transformer(8, 2, 1, 1, 12, batch_first=True),
        lambda: with_memory_mask(
            *both(SOURCE, sequences("tgt", "tgt_key_padding_mask", vectors, TARGET_LENGTHS))()
        ),
        ["encoder.layers.0", "decoder.layers.0"],
    ),
}


def with_memory_mask(batch, rows):
    return batch | {"memory_key_padding_mask": batch["src_key_padding_mask"]}, rows
