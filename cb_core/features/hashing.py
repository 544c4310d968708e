"""Feature hashing that is the same in every process, and the tokens of strings."""

import functools
import hashlib
import itertools
import re
import struct
import unicodedata
from array import array

TOKEN_BITS = 56  # the low bits of a hash; the 7 above them are the namespace
TOKEN_MASK = 2**TOKEN_BITS - 1
NAMESPACE_COUNT = 2**7
BIGRAM_MULTIPLIER = 0x9E3779B97F4A7C15  # odd, so that word order changes the hash of a bigram
CHARACTER_NGRAM_LENGTHS: tuple[int, ...] = (3, 4)
TEXT_NAME = "text"  # a context that is one string is hashed as a field of this name
MAX_WORD_LENGTH = 64  # longer runs of letters are split, which bounds the size of a cache entry
WORD_CACHE_SIZE, ID_CACHE_SIZE = 2**15, 2**16
NAMESPACE_CACHE_SIZE = 2**10
FIELD_PATTERN = re.compile(r"=|(?<= has) ")  # ends the field in "city=Oslo" or "title has word"
WORD_PATTERN = re.compile(rf"\w{{1,{MAX_WORD_LENGTH}}}|[^\w\s]")
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese, Japanese and Korean.
UNSPACED_SCRIPT_PATTERN = re.compile("[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af]")

_pack_index = struct.Struct("q").pack


def hash_token(token: str) -> int:
    """Return a non-negative int64 whose high bits are the same for all tokens of one field.

    Those bits, the namespace, let a model learn one prior variance for each field.
    """
    return _hash_namespace(FIELD_PATTERN.split(token, maxsplit=1)[0]) | _hash_string(token)


class CategoryHasher:
    """Computes `hash_token(f"{name}={category}")` for one name, without finding the field again."""

    __slots__ = ("_namespace", "_prefix")

    def __init__(self, name: str) -> None:
        self._prefix = f"{name}="
        self._namespace = hash_token(self._prefix) & ~TOKEN_MASK

    def pack_category(self, category: object) -> bytes:
        """Return the hash as the bytes of an int64."""
        return _pack_index(self._namespace | _hash_string(f"{self._prefix}{category}"))


@functools.lru_cache(NAMESPACE_CACHE_SIZE)
def _hash_namespace(name: str) -> int:
    return _hash_string(name) % NAMESPACE_COUNT << TOKEN_BITS


def _hash_string(token: str) -> int:
    digest = hashlib.blake2b(token.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little") & TOKEN_MASK


def split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`; each punctuation mark or symbol is a word."""
    return WORD_PATTERN.findall(unicodedata.normalize("NFKC", text).lower())


def format_word_token(name: str, word: str) -> str:
    return f"{name} has {word}"


def hash_text(name: str, text: str, has_character_bigrams: bool = True) -> bytes:
    """Return the int64 hashes of the words, word bigrams and character n-grams of a field's text.

    Args:
        has_character_bigrams: whether scripts without spaces, whose words are short, get those too.
    """
    hashed_words = [_hash_word(name, word, has_character_bigrams) for word in split_words(text)]
    if not hashed_words:
        return b""
    word_hashes, packed_hashes = zip(*hashed_words, strict=True)
    namespace = _get_ngram_salt(name) & ~TOKEN_MASK
    bigram_hashes = [
        (first * BIGRAM_MULTIPLIER + second) & TOKEN_MASK | namespace
        for first, second in itertools.pairwise(word_hashes)
    ]
    return b"".join(packed_hashes) + array("q", bigram_hashes).tobytes()


@functools.lru_cache(NAMESPACE_CACHE_SIZE)
def _get_ngram_salt(name: str) -> int:
    """Return the bits that keep the n-grams of different fields apart."""
    return 0 if name == TEXT_NAME else hash_token(f"{name} n-grams=")


@functools.lru_cache(WORD_CACHE_SIZE)
def _hash_word(name: str, word: str, has_character_bigrams: bool) -> tuple[int, bytes]:
    """Return the hash of `word`, and that hash packed with those of its character n-grams."""
    padded, salt, lengths = f" {word} ", _get_ngram_salt(name), CHARACTER_NGRAM_LENGTHS
    hashes = [hash_token(format_word_token(name, word))]
    if has_character_bigrams and UNSPACED_SCRIPT_PATTERN.search(word):
        lengths = (2, *lengths)
    for length in lengths:
        starts = range(len(padded) - length + 1)
        hashes += [_hash_string(padded[start : start + length]) ^ salt for start in starts]
    return hashes[0], array("q", hashes).tobytes()


# The packed hash of a number without a column, by its name.
pack_number_name = CategoryHasher("<number>").pack_category
# That of a candidate's id; 17 and "17" have the same one.
pack_id = functools.lru_cache(ID_CACHE_SIZE)(CategoryHasher("<id>").pack_category)
