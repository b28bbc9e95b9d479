"""Tiny models, and the settings of runs that take seconds."""

import json
from pathlib import Path

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import sparring
from sparring.agent.formats import Text

CONTROLS = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]
PLAIN = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
FORGETFUL = PLAIN.replace("{{ m.content }}", "{{ m.content if loop.last else m.content.split('</think>')[-1] }}")
SUBMIT = Text().write("submit")


def write_model(folder, words=(), template=PLAIN, family=transformers.LlamaConfig, **more):
    """Bytes are tokens, and so is each of `words`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({token: number for number, token in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    core.add_special_tokens(CONTROLS)
    core.add_tokens(list(words))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=CONTROLS[0])
    tokenizer.chat_template = template
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {"bos_token_id": None, "pad_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    config = family(
        vocab_size=len(tokenizer), num_key_value_heads=2, max_position_embeddings=4096, **shape | ends | more
    )
    transformers.set_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def settings(model, output="run", /, **tables):
    base = {"output": output, "policy": {"model": str(model)}, "data": {"sources": ["none"]}, "trackers": []}
    merged = {key: value | tables.pop(key, {}) if key == "policy" else value for key, value in base.items()}
    return sparring.Training(**merged | tables)


def as_toml(run, path):
    def value(each):
        if isinstance(each, dict):
            return "{" + ", ".join(f"{key} = {value(inner)}" for key, inner in each.items()) + "}"
        return f"[{', '.join(map(value, each))}]" if isinstance(each, list) else json.dumps(each)

    dumped = run.model_dump(mode="json", exclude_unset=True)
    Path(path).write_text("".join(f"{key} = {value(each)}\n" for key, each in dumped.items()))
    return path


def weights(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict()
