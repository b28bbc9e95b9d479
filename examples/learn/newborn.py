"""A small Llama with random weights, and a tokenizer for the texts that it will meet."""

from collections.abc import Iterable
from pathlib import Path

import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_CONTROLS = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
# What a bug may change is a token of its own, and so are a file's name and a line's end. The rest merges freely.
_APART = r"\d|(?<= )([-+*%<>]|[<>=!]=|//?)(?= )|True|False|[a-h]\.py|(?<![>\n])\n|(?<=:)\n"


def write_model(folder: Path, texts: Iterable[str], width: int = 128, layers: int = 4, context: int = 256) -> None:
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(_APART), "isolated"), bytewise])
    bpe.decoder = decoders.ByteLevel()
    options = {"special_tokens": _CONTROLS, "initial_alphabet": bytewise.alphabet(), "show_progress": False}
    bpe.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=640, **options))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=_CONTROLS[0])
    tokenizer.chat_template = TEMPLATE
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        max_position_embeddings=context,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    tokenizer.save_pretrained(folder)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
