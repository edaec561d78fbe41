import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="session")
def tokenizer():
    """Words w0 to w19, no special tokens and, like GPT-2's, no padding token."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: k for k, word in enumerate(["?", "pad", *(f"w{k}" for k in range(20))])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, model_max_length=12)


@pytest.fixture
def language_model():
    """Builds a tiny random Hugging Face model, and gives the pattern for its blocks."""
    import transformers

    def build(kind, auto="AutoModel"):
        sizes = {"vocab_size": 22, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
        extra = {"bos_token_id": 0, "eos_token_id": 0} if kind == "gpt2" else {"intermediate_size": 16}
        config = transformers.AutoConfig.for_model(kind, initializer_range=0.3, **sizes, **extra)
        model = getattr(transformers, auto).from_config(config).eval()
        return model, {"gpt2": "h.*", "llama": "layers.*"}.get(kind, "encoder.layer.*")

    return build
