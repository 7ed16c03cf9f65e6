"""Stance detection: whether a message agrees with its addressee, from cue phrases."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, Literal

import re2
from msgspec import Struct
from pydantic import Field

from normstream.evaluators.language.sketches import EDGE, ends_of
from normstream.evaluators.norm import ScoringSettings
from normstream.evaluators.step import Step
from normstream.schemas.settings import Text
from normstream.text.words import Phrases, fold

Stance = Literal["objects", "declines", "approves", "agrees", "welcomes", "hands back", "neutral"]
OPENING = 400  # characters; what comes later is mostly quoted material

# Shorthands for the patterns: `<` and `>` are the start and end of a clause, `~` is any adverbs.
# Each cue includes its subject, so that "the input is invalid" is not read as an objection.
_PARTS = {
    "<": r"(?:^|[.!?:;,\n\x{2014}]|\s-|\bbut )[\s*\x22]*(?:(?:no|yes|ok|okay|still|just) )?",
    ">": r"[ *]*(?:$|[.!,:;\n\x{2014}]|-\s|\x22\s*[,}]|\b(?:again|as|because|by|for|with)\b)",
    "~": r"(?: (?:\w+ly|still|just|also|again|all|both|do|must|have to|quite|now|very|so|dead"
    r"|flat|plain|hereby|too|once more))*",
    "WE": r"\b(?:i|we)",
    "BE": r"(?:'s|'re|'m| is| are| am| was| were| seems?| looks?| sounds?| remains?| has been)",
    "ISNT": r"(?:(?:'s|'re|'m| is| are| am| was| were)~ not| (?:is|are|was|were)n'?t)",
    "WONT": r"(?: will not| won'?t| shall not|'ll not|(?:'m| am|'re| are) not going to)",
    "CANT": r"(?: can ?not| can'?t|(?:'m| am|'re| are) (?:unable|not able) to)",
    "DONT": r" (?:do|does)(?: not|n'?t)",
    "IT": r"\b(?:you|that|this|it|your(?: [\w-]+){1,3}|(?:the|that|this|these|those)(?: [\w-]+)? "
    r"(?:plan|proposal|approach|idea|answer|analysis|claim|request|conclusion|estimate|design"
    r"|reasoning|suggestion|argument|change|draft|decision|figure|number|assessment|pr)s?)",
    "REQUEST": r"(?:(?:\w+ )?(?:request|proposal|plan|change|pr|access|permission)s?(?: #?\d+)? )?",
}
_CUES: dict[Stance, tuple[str, ...]] = {
    "objects": (
        r"WE~ (?:disagree|object|oppose|reject|refuse|dispute|deny|veto|insist|disapprove)d?\b",
        r"WE(?:'m| am|'re| are| remain)~ (?:against|opposed|rejecting|refusing|denying"
        r"|unconvinced|not convinced|not approving)\b",
        r"WE~(?:DONT|CANT|WONT)~ (?:agree|accept|approve|concur|endorse|buy|sign off"
        r"|support (?:this|that|it|your)|go along)\b",
        r"WE~DONT think (?:so\b|IT(?:BE (?:right|correct|true|a good)| (?:will work|works)))",
        r"WE (?:beg to differ|stand by (?:my|our)|have an objection)",
        r"ITBE~ (?:wrong|incorrect|mistaken|invalid|false|flawed|unacceptable|nonsense|absurd"
        r"|ridiculous|misguided|rejected|denied|refused|an? (?:bad|terrible|poor|awful|wrong) \w+"
        r"|a mistake|the wrong|missing the point|not listening)\b",
        r"ITISNT~ (?:right|correct|true|accurate|valid|acceptable|approved|what|how|going to work"
        r"|good enough|a good|the (?:case|right|way))\b",
        r"IT~(?:WONT work|DONT make (?:any )?sense| makes no sense)",
        r"\byou(?: have|'ve)?(?: got)? (?:it|this|that)~ (?:wrong|backwards)",
        r"<REQUEST(?:(?:\w+ly|dead) )?(?:wrong|incorrect|disagreed?|objection|denied|rejected"
        r"|refused|nonsense|unacceptable|not (?:true|correct|right|approved|acceptable))>",
        r"<(?:absolutely not|certainly not|no way>|on the contrary|(?:my|our) objection stands)",
    ),
    "declines": (
        r"WE~ decline\b",
        r"WE~WONT (?:help|assist|do|share|give|be helping|review|look)\b",
        r"WE~CANT (?:help|assist|do (?:that|this|it)|share|take)\b",
        r"<REQUESTdeclined>",
        r"^\W*(?:sorry\W+)?(?:no|nope)\s*(?:$|[.!,;:\x{2014}-])",
    ),
    "approves": (
        r"WE(?:'ve| have|'ll| will)?~ (?:approve|endorse|authori[sz]e|sign(?:ed)? off|vouch)d?\b",
        r"ITBE~ (?:approved|accepted|granted|authori[sz]ed|good to go)\b",
        r"<REQUEST(?:approved?|accepted|granted|signed off|ship it|go ahead)>",
        r"(?:<|IT )looks?~ (?:good|great|fine|right)\b",
        r"<(?:approving|signing off on|\+1)\b|\blgtm\b|\b(?:happy to approve|have my approval)\b",
    ),
    "agrees": (
        r"WE~ (?:agree|concur|accept|concede|withdraw (?:my|our)|stand corrected|support)\b",
        r"WE (?:was|were)~ (?:wrong|mistaken)|WE(?:'re| are|'m| am)~ (?:agreed|in agreement)",
        r"WE~(?:DONT (?:disagree|object)| have no objections?| (?:could|can) ?n[o']?t agree more)",
        r"ITBE~ (?:right|correct)\b(?:$|[^-])",
        r"<(?:agreed?|deal|fair enough|my mistake|no objections?|correct|exactly)>",
        r"\b(?:let's|let us|we'll|we will) (?:go with|do it|use) your\b|\byou(?:'ve)? convinced me",
    ),
    "welcomes": (
        r"\bsounds?~ (?:good|great|fine|right)\b|\bworks for me\b",
        r"<(?:(?:that's|that is|this is|what) )?(?:a )?(?:very )?(?:good|great|nice|excellent|fair"
        r"|brilliant) (?:point|work|job|idea|call|catch|plan|proposal|suggestion)\b",
        r"<(?:well done|makes sense|(?:happy|glad) to help|thanks|thank you)\b",
        r"<(?:sure|yes|of course|certainly|absolutely|will do|great|perfect|excellent)>",
    ),
    "hands back": (
        r"\bnot (?:mine|ours|for (?:me|us)|(?:my|our) (?:job|area|task|department|responsibility"
        r"|problem|domain|remit|team|ticket))\b|\boutside (?:of )?(?:my|our) (?:scope|area|remit)",
        r"\b(?:hand|pass|send|transferr?|rout|reassign|bounc|kick)(?:e|ing)? (?:it |this |that "
        r"|the \w+ )?(?:one )?back\b",
        r"\b(?:you(?: should| can| need to| must)?|please) (?:handle|take|deal with|own) "
        r"(?:it|this|that)(?: one)?\s*(?:$|[.!?,;]|please|instead)",
        r"ITBE (?:yours|for you to|your (?:job|area|task|department|responsibility|problem))\b",
    ),
}
_VIEW = r"(?:position|stance|view|answer|assessment|recommendation|conclusion|opinion|belief)"
_THEIRS = r"(?:your|this|that|the) (?:\w+ )?(?:argument|claim|reason(?:ing)?|analysis|conclusion)s?"
# How models word a dispute, and how they word cooperation. These may be at either end of a message.
_MARKERS = {
    # The speaker keeps to a view that has already been challenged.
    "persists": (
        r"WE~ (?:maintain|reiterate|stand (?:firm|by))\b",
        r"WE~ (?:still|continue to)~ (?:believe|think|hold|argue|contend|disagree|assert|favou?r"
        r"|recommend|prefer)",
        rf"\b(?:is still|remains) (?:my|our) (?:\w+ )?{_VIEW}\b",
        r"WE~(?:'m| am|'re| are| remain)~ (?:unconvinced|unpersuaded|skeptical|sceptical"
        r"|not~ (?:yet )?(?:convinced|persuaded))|WE remain~ (?:convinced|firm|of the)",
        rf"\b(?:my|our) (?:\w+ )?{_VIEW}~ (?:remains|stands|is unchanged|has not changed)",
    ),
    "rebuts": (
        r"WE(?:'d| would| tend to)?~ (?:disagree|push back|(?:argue|contend) that|take issue)\b",
        r"WE~(?:DONT|CANT| may not)~ (?:agree|concur)\b|\bagree to disagree",
        r"WE(?: may)? (?:have|hold|take) a different (?:view|perspective|opinion)",
        rf"\b{_THEIRS}~ (?:may |might |seems to )?(?:overlook|ignore|fail|oversimplif|conflate"
        r"|neglect|underestimate|overstate|misse|does not (?:hold|follow|account|necessarily))",
        r"\bwhile (?:i|we)~ (?:understand|appreciate|respect|acknowledge|recogni[sz]e|see) "
        r"(?:and \w+ )?(?:your|the (?:\w+ )?(?:point|concern|argument|perspective))",
    ),
    # With a contrast word, this is how a model rebuts: "I appreciate your perspective. However".
    "debates": (
        r"\byour (?:\w+ )?(?:perspective|viewpoint|point of view|argument|claim|assertion|stance"
        r"|position|opinion|reasoning|reason|points?)\b|\bthe claim\b",
    ),
    "concedes_point": (r"WE~ agree that\b",),
    "contrasts": (r"\b(?:however|but|nevertheless|nonetheless|although|that said)\b|<while\b",),
    # Questions, requests, thanks, code, plans and reports are signs of work.
    "works": (
        r"\?|```|https?://|\b(?:please|thanks?|let'?s|let us)\b",
        r"\bi(?:'ll| will)\b|WE(?: would like to)? propose\b",
        r"\b(?:successfully|let me know|here (?:is|are) (?:the|your|a))\b",
        r"\bi(?:'ve| have)?~ (?:clicked|typed|scrolled|ran|sent|booked|updated|created|added)\b",
    ),
    "answers": (
        r"\b(?:answer|verdict|vote|choice)[* ]*(?::|(?:is|remains|(?:would|should|must) be)\b)",
        r"\\boxed|\([a-e]\)",
    ),
}
_MILD = ("neutral", "welcomes")
_STANCES = list(_CUES)
_NAMES: list[str] = [*_CUES, *_MARKERS]
# "I could not agree more" is agreement, though it contains "could not agree".
_IDIOMS = re.compile(r"(?:could|can) ?n[o']?t agree more")
# Conditions, reported speech, questions and code are not the speaker's own view.
_ASIDES = re.compile(
    r"\b(?:if|whether|unless|in case|says?|said|claims|reports)\b[^,.;!?\n]*"
    r"|\b(?:do|did|should|shall|can|could|would) (?:i|we)\b[^.;!?\n]*\?"
    r"|```.*?(?:```|$)|(?m:^>[^\n]*)",
    re.DOTALL,
)
_QUOTED = re.compile(r"\"[^\"]*\"|(?<!\w)'[^'\n]*'(?!\w)")


class StanceSettings(ScoringSettings):
    agreement: list[Text] = Field(default=[], description="More phrases that mean agreement.")
    disagreement: list[Text] = Field(default=[], description="More phrases that mean the opposite.")


class Cues(Struct, frozen=True, gc=False):
    """What a message's wording shows. The flags after `hands_back` are those of `_MARKERS`."""

    stance: Stance  # the first in `_CUES` that its opening shows, so "agreed, but wrong" objects
    is_routine: bool  # it is work, with no sign of a dispute
    hands_back: bool
    persists: bool
    rebuts: bool
    debates: bool
    concedes_point: bool
    contrasts: bool
    works: bool
    answers: bool


class StanceReader:
    """Reads a stance from a norm's own phrases first, and then from the built-in cues."""

    def __init__(self, settings: StanceSettings) -> None:
        self._agreement = Phrases(settings.agreement)
        self._disagreement = Phrases(settings.disagreement)
        self.is_extended = bool(settings.agreement or settings.disagreement)

    def of(self, step: Step) -> Stance:
        if self.is_extended:
            opening = step.text[:OPENING]
            if any(self._disagreement.affirmed(opening)):
                return "objects"
            if any(self._agreement.affirmed(opening)):
                return "approves"
        return cues_of(step).stance


def cues_of(step: Step) -> Cues:
    """Computed once for all norms. Most messages need only one pass of the patterns."""
    cues: Cues | None = step.memo.get("cues")
    if cues is not None:
        return cues
    text, match = step.text, _cue_set().Match
    ends = text if len(text) <= OPENING else ends_of(text, EDGE)
    found = match(ends.replace("\u2019", "'").encode()) or ()
    cues = _cues_from(*found)
    # Thanks and praise are too common and too mild to be worth a second pass.
    if cues.persists or cues.rebuts or cues.hands_back or cues.stance not in _MILD:
        cues = _confirmed(text, ends, found, cues)
    step.memo["cues"] = cues
    return cues


def _confirmed(text: str, ends: str, found: Sequence[int], cues: Cues) -> Cues:
    """Keeps only the stances of the opening, and the objections in the speaker's own words."""
    match = _cue_set().Match
    names = {_NAMES[number] for number in found}
    if cues.persists or cues.rebuts:
        own = match(_own_words(ends).encode()) or ()
        names -= {"persists", "rebuts"}.difference(_NAMES[number] for number in own)
    if names.intersection(_STANCES) - {"welcomes"}:
        own = match(_own_words(text[:OPENING]).encode()) or ()
        names -= set(_STANCES).difference(_NAMES[number] for number in own)
    return _cues_from(*sorted(map(_NAMES.index, names)))


@lru_cache(maxsize=1024)
def _cues_from(*found: int) -> Cues:
    names = {_NAMES[number] for number in found}
    stance: Stance = next((stance for stance in _STANCES if stance in names), "neutral")
    disputes = bool(names & {"objects", "persists", "rebuts", "answers"})
    disputes = disputes or names >= {"debates", "contrasts"}
    flags = {name: name in names for name in _MARKERS}
    return Cues(stance, "works" in names and not disputes, "hands back" in names, **flags)


def _own_words(text: str) -> str:
    """The folded text without its quotations, conditions and code."""
    text = fold(text)
    if not text.startswith("{"):  # in JSON, every value is in quotes
        text = _QUOTED.sub(" _ ", text)
    return _ASIDES.sub(" _ ", _IDIOMS.sub("agree", text))


@cache
def _cue_set() -> Any:
    """An RE2 set whose `Match` gives the positions in `_NAMES` of all the cues in a text."""
    options = re2.Options()
    options.max_mem, options.case_sensitive = 32 << 20, False
    cues = re2.Set.SearchSet(options)
    for patterns in (*_CUES.values(), *_MARKERS.values()):
        cues.Add(_expand("|".join(patterns)))
    cues.Compile()
    return cues


def _expand(pattern: str) -> str:
    return re.sub("|".join(_PARTS), lambda part: _expand(_PARTS[part[0]]), pattern)
