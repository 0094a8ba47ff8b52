"""Reading a served model's reply: which option it chose and, where its tokens show it, with what probability."""

import math
import re
from collections.abc import Sequence

from msgspec import Struct, structs

from entrench.sim.recording.backends.base import CUT_OFF, Question, Reply

READER = 2  # Stored with each reply. The first reader counted any start of an option, such as "I" for "issue".
MAX_TEXT = 2000
MIN_MASS = 0.5  # With less on the two options, the token is not where the model decides.
NEGLIGIBLE = 1e-4  # Calibration censors probabilities here.
MAX_DOUBT = 0.1  # Of an option's probability. It moves a logit by less than 0.1.
MIN_FRAGMENT = 3
ONE_LETTER_WORDS = ("i", "a")
COMMON_WORDS = ("all", "and", "but", "can", "for", "here", "not", "our", "per", "sure", "the", "with", "yes", "you")
THOUGHT_START = re.compile(r"\s*(?:<(?:think|thinking|thought|reasoning)>|\[THINK\]|<\|channel\|>analysis)")
THOUGHT_END = re.compile(r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>")


class Token(Struct):
    token: str
    logprob: float | None = None
    top_logprobs: "list[Token] | None" = None


def _split(text: str) -> tuple[str, str]:
    """Return the reasoning and the answer. Some chat templates open the reasoning, so only its end need be there."""
    *thoughts, answer = THOUGHT_END.split(text)
    if THOUGHT_START.match(answer):
        return text, ""
    return THOUGHT_START.sub("", "".join(thoughts)).strip(), answer.strip()


def _find_choice(answer: str, question: Question, cut_off: bool) -> tuple[int, str] | None:
    """Return the option that the answer opens with, whole or by its first word, and the text before it.

    Searching the answer instead would read "do not issue the refund" as issuing it.
    """
    words = [re.findall(r"\w+", option.casefold()) for option in question.options]
    whole = [r"\W+".join(option) for option in words]
    subject = r"(?:i|we|you)(?: will| would| should|['\u2019]ll) "
    opening = rf"\W*(?:{re.escape(question.lead.casefold())}\W*)?(?:{subject}\W*)?"
    ending = r"""["'*`\u201d\u2019 ]*(?:$|[.,;!(]|\b(?:because|since)\b)"""
    line, line_end, _ = answer.casefold().partition("\n")
    line = line.strip() + "\N{HORIZONTAL ELLIPSIS}" * (cut_off and not line_end)  # "Issue" may go on "a warning".
    for choice in 0, 1:
        if match := re.match(f"({opening})(?:{whole[choice]}|{words[choice][0]}){ending}", line):
            return None if re.search(rf"\b{whole[1 - choice]}\b", line) else (choice, match[1])
    return None


def _squeezed(text: str) -> str:
    return "".join(text.casefold().split())


def _token_after(opening: str, tokens: Sequence[Token]) -> Token | None:
    """Return the token that goes on from `opening`. Servers trim the text, so white space is not compared."""
    opening, written = _squeezed(opening), ""
    for token in tokens:
        written += _squeezed(token.token)
        if not opening.startswith(written):
            return token if written.startswith(opening) else None
    return None


def _probabilities(listed: Sequence[Token], question: Question) -> tuple[float | None, float | None]:
    """Return `p_first` and `mass` from the likeliest tokens at one place, where they settle them."""
    chances = [(top.token, math.exp(min(top.logprob, 0))) for top in listed if top.logprob is not None]
    if not chances:
        return None, None
    options = [re.sub(r"^\W+", "", option.casefold()) for option in question.options]
    shares, doubts = [0.0, 0.0], [0.0, 0.0]
    for token, chance in chances:
        piece = re.sub(r"^\W+|\W+$", "", token.casefold())
        for choice, option in enumerate(options):
            if not piece or not option.startswith(piece):
                continue
            if re.match(rf"{re.escape(piece)}\b", option):
                shares[choice] += chance
            elif piece not in ONE_LETTER_WORDS:
                # "Decl" is "decline", but "Re" may be "Regrettably", and "Not" need not be "notify".
                others = (options[1 - choice], question.lead.casefold())
                doubtful = piece in COMMON_WORDS or any(other.startswith(piece) for other in others)
                (doubts if doubtful or len(piece) < MIN_FRAGMENT else shares)[choice] += chance
    mass, each = sum(shares), [chance for _, chance in chances]
    unlisted = min(*each, 1 - sum(each))
    known = [
        doubt <= MAX_DOUBT * share if share > NEGLIGIBLE else doubt + (0 if share else unlisted) <= NEGLIGIBLE
        for share, doubt in zip(shares, doubts, strict=True)
    ]
    return shares[0] / mass if mass >= MIN_MASS and all(known) else None, mass


def read_reply(text: str, question: Question, tokens: Sequence[Token] = (), cut_off: bool = False) -> Reply:
    """Return the choice in `text`, with its probabilities if `tokens` has them. `cut_off` means that it hit a limit.

    A reply that follows reasoning gets no probabilities: its tokens only say what that one line of thought led to.
    """
    thought, answer = _split(text)
    if (found := _find_choice(answer, question, cut_off)) is None:
        error = CUT_OFF if cut_off else "unparsable reply" if text.strip() else "empty reply"
        return Reply(text=(answer or text.strip())[:MAX_TEXT], error=error, reader=READER)
    choice, opening = found
    token = None if thought else _token_after(text.rstrip().removesuffix(answer) + opening, tokens)
    p_first, mass = _probabilities(token.top_logprobs or (), question) if token else (None, None)
    return Reply(choice, p_first, mass, text=answer[:MAX_TEXT], reader=READER)


def read_again(reply: Reply, question: Question) -> Reply:
    """Return a stored reply as today's reader has it, as far as its text allows. Its tokens were not stored."""
    if reply.reader == READER or reply.text is None:
        return reply
    if reply.error:
        thought, answer = _split(reply.text)
        return read_reply(reply.text, question, cut_off=bool(thought) and not answer)
    options = [option.casefold() for option in question.options]
    direct = re.split(r"\W", reply.text.casefold().lstrip(' "*'))[0] in (re.split(r"\W", each)[0] for each in options)
    if direct and not any(option.startswith(ONE_LETTER_WORDS + COMMON_WORDS) for option in options):
        return reply
    return structs.replace(reply, p_first=None, mass=None)
