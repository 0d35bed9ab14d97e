"""A tokenizer of single bytes, with the tokens of a code model."""

from tokenizers import AddedToken, Tokenizer, decoders

from tests.support.models import write_byte_tokenizer

QWEN = (
    *("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    *("<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"),
)


def write_coder_tokenizer(folder, spellings=QWEN, *, special=False):
    """As in Qwen's own file, only the end token need be special. Its id is 256."""
    write_byte_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.add_tokens([AddedToken(each, special=special) for each in spellings])
    tokenizer.save(str(folder / "tokenizer.json"))
