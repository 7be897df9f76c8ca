"""Text as the words that one would hear, so that "Eighty-eight." and "88" are the same."""

import re
from unicodedata import normalize

from vero.system.plugins import missing_extra

try:
    from text_to_num import alpha2digit
except ImportError:
    raise missing_extra("voice", "The scorer 'spoken'") from None

NUMBER = re.compile(r"-?\d+(?:[./]\d+)?")
PAUSE, STOP = ",", "."

_TOKEN = re.compile(r"(?:(?<![\w)])-)?\d++(?:[./]\d++)?(?!st\b|nd\b|rd\b|th\b)|[^\W_]+|[,;:]|[.?!\n]")
_LIST_MARK = re.compile(r"^ *(\d{1,2})[.)] +(?=\S)", re.MULTILINE)
_BEFORE_DIGITS = (
    (r"n't\b", " not"),
    (r"\$([^$\s][^$\n]*)(?<!\s)\$(?!\d)", r"\1"),
    (r"\\d?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"(?<=\d) \( ?\d+(?: ?[-+×x*/÷] ?\d+)+ ?\)(?! ?[-+×*/÷=])", ""),
    (r"(?<=[a-z]{3})/(?!hour|minute|second|day|week|month|year)(?=[a-z]{3})", " or "),
    (r"\b(no|another|that|this|which|each|every) one\b(?![ -](?:hundred|thousand))", r"\1 item"),
    (r"-(?=quarter)", " "),
    (r"\bone more\b", "another"),
    (r"\binstead of\b|\brather than\b", ", not"),
    (r"(?<!half )\ban hour\b", "1 hour"),
    (r"\b(?:one|a)[ -]fourth\b", "one quarter"),
    (r"'s\b|(?<=\bo)'(?=clock)|[*_`]", ""),
    (r"\b([ap])\.m\b\.?", r"\1m"),
    (r"\ba (?=hundred|thousand|million)", "one "),
    (r"(?<=\d),(?=\d{3}\b)", ""),
)
_AFTER_DIGITS = (
    (r"(?<![\w.])\.(?=\d)", "0."),
    (r"(?<=\d) and a half\b", ".5"),
    (r"(?<=\d) and a quarter\b", ".25"),
    (r"\b(?:a )?quarter past (\d+)", r"\1 15"),
    (r"\bhalf past (\d+)", r"\1 30"),
    (r"\b(\d+)(?: minutes)? past (\d+)", r"\2 \1"),
    (r"(?<=\d) ?hrs?\b", " hours"),
    (r"(?<=\d) ?mins?\b", " minutes"),
    (r"(?<=\d) (?:oh|o) (?=\d\b)", " "),
    (r"(?<=\d):00\b| ?\boclock\b", ""),
    (r"(?<=\d):(?=\d\d)|(?<=\d)\.(?=\d\d ?[ap]m\b)", " "),
    (r"(?<=\d) in the morning\b", " am"),
    (r"(?<=\d) in the (?:afternoon|evening)\b", " pm"),
    (r"(-?)\$ ?(\d+(?:\.\d+)?)", r"\1\2 dollars"),
    (r"%", " percent"),
    (r"=", " equals "),
    (r"\bnegative (?=\d)|(?<!\d )(?<!\d, )\bminus (?=\d)|(?<![\w)] )(?<![\w)])- (?=\d)(?!.*\n)", "-"),
)


def tokens_of(text: str) -> list[str]:
    """Words and numbers, with a PAUSE or a STOP for each mark of punctuation."""
    text = normalize("NFKC", text).casefold().translate(str.maketrans("’−–⁄", "'--/"))
    if [int(number) for number in _LIST_MARK.findall(text)][:2] == [1, 2]:
        text = _LIST_MARK.sub("", text)
    for pattern, replacement in _BEFORE_DIGITS:
        text = re.sub(pattern, replacement, text)
    text = alpha2digit(text, "en", threshold=0)
    for pattern, replacement in _AFTER_DIGITS:
        text = re.sub(pattern, replacement, text)
    return [*map(_plain, _TOKEN.findall(text))]


def words_of(text: str) -> list[str]:
    return [token for token in tokens_of(text) if token not in (PAUSE, STOP)]


def _plain(token: str) -> str:
    if NUMBER.fullmatch(token):
        return re.sub(r"(?<![\d.])0+(?=\d)", "", token.rstrip("0").rstrip(".") if "." in token else token)
    return PAUSE if token in ",;:" else STOP if token in ".?!\n" else token
