import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from repdiag.instrument.compositions import encode_compositions
from repdiag.instrument.runner import RunOptions


@pytest.fixture
def codes_of():
    """Gives the codes of some Compositions, with the options as keywords."""

    def encode(model, data, sites, pool=None, **options):
        return encode_compositions(model, data, sites, RunOptions(**options), pool)[0]

    return encode


def numbered(text):
    return {token: k for k, token in enumerate(text.split())}


@pytest.fixture(scope="session")
def wordpiece():
    """Here "redder" and "cars" take two tokens, and "redcar" one."""
    vocabulary = numbered("[PAD] [UNK] [CLS] [SEP] the a red old big car cat rat ##s ##der redcar . ( ) + *")
    pieces = Tokenizer(models.WordPiece(vocabulary))
    pieces.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    pieces.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token="[PAD]", model_max_length=30)


@pytest.fixture(scope="session", params=[False, True], ids=["offsets with spaces", "offsets trimmed"])
def byte_pair(request):
    """Like GPT-2's: "Ġ" is a leading space, "é" takes two tokens, and there is no special token."""
    merges = [tuple(pair.split("+")) for pair in "r+e re+d c+a ca+r Ġ+red Ġ+car".split()]  # noqa: SIM905
    vocabulary = numbered("Ġ a c d e r s t . Ã © " + " ".join(map("".join, merges)))
    pairs = Tokenizer(models.BPE(vocabulary, merges))
    pairs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pairs.post_processor = processors.ByteLevel(trim_offsets=request.param)
    return PreTrainedTokenizerFast(tokenizer_object=pairs)
