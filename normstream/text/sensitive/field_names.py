"""Sensitive field names: names that mark a value as a secret or a personal number."""

import re
from functools import lru_cache
from itertools import pairwise

from normstream.text.sensitive.vendors import VENDORS
from normstream.text.words import name_words, word_set

# For each kind of value, the endings of its names. Compounds count, as in PGPASSWORD.
_ENDINGS = {
    "password": "password passwd pass_phrase pass_code pwd security_code verification_code",
    "credential": "secret token credential authorization cookie api_key private_key "
    "secret_key secret_key_base access_key account_key signing_key encryption_key master_key "
    "license_key subscription_key client_key auth_key app_key ssh_key session_key seed_phrase "
    "connection_string admin_key service_key consumer_key application_key webhook_key "
    "client_key_data",
    "ssn": "social_security_number",
    "card": "card_number card_no",
    "phone": "phone_number mobile_number telephone",
}
# These are too short to count inside another word: "spin" is no PIN.
_LAST_WORDS = {"pin": "password", "otp": "password", "pass": "password", "auth": "credential"}
_LAST_WORDS |= {"jwt": "credential", "ssn": "ssn", "cvv": "card", "cvc": "card", "iban": "iban"}
_LAST_WORDS |= {"phone": "phone", "pw": "password"}
_PASS_OWNERS = word_set(
    "admin database db default email ftp mail mongo mysql pg postgres proxy rabbitmq redis root "
    "smtp user"
)
# Words after a name that leave its meaning as it is.
_TRAILERS = (
    *("value", "hash", "header", "confirm", "confirmation", "string", "base64", "pem"),
    *("prod", "production", "staging", "dev", "live"),
)
_HARMLESS = re.compile(
    r"(?:page|paging|pagination|next|continuation|cursor|sync|idempotency|stop|[be]os|pad|unk"
    r"|mask|per|first|last|max|min|num|input|output|prompt|completion|total)tokens?$"
    r"|(?<!access)(?<!auth)(?<!api)(?<!refresh)tokens$"
)
_SQUASHED = [
    (kind, tuple(name.replace("_", "") + plural for name in names.split() for plural in ("", "s")))
    for kind, names in _ENDINGS.items()
]
_SECRET_KINDS = ("password", "credential", "ssn", "card")

_ANY_NAME = "|".join(
    name.replace("_", "[ _.-]*") for name in (*" ".join(_ENDINGS.values()).split(), *_LAST_WORDS)
)
_ANY_TRAILER = "|".join(_TRAILERS)
# Matches the end of every such name, and some others. RE2 and Python read it alike.
NAME_CUE = rf"(?:{_ANY_NAME})s?(?:[ _.-]*(?:{_ANY_TRAILER}|[0-9]{{1,2}}))?_*"
# Where such a name ends, in any cue: before what is no letter, or as in `passwordInputValue:`.
NAME_ANCHORS = (
    rf"(?i)(?:{_ANY_NAME})s?[^a-z]",
    rf"(?i)[a-z](?:{_ANY_TRAILER})[^a-z]",
    r"(?i)\wvalue[\\\"'`]* ?[:=]",
    r"(?i)kty[\\\"'`]",  # a JSON Web Key
)
# After a vendor's name, these mean its key. So does the name alone.
_VENDOR_ENDINGS = ("key", "api", "pat")
VENDOR_CUE = r"(?:{}|{})".format("|".join(_VENDOR_ENDINGS), "|".join(sorted(VENDORS)))
VENDOR_ANCHORS = (
    rf"(?i)(?:{'|'.join(_VENDOR_ENDINGS)})(?:[\\\"'`\]:=>?\t]| [ :=>?\t\\isa])",
    rf"(?i)(?:{'|'.join(sorted(VENDORS))})[^a-z./_-]",
)
# These also name things that are no secrets: a lexer's token, an `auth` setting.
_VAGUE = re.compile(r"(?i)(?:token|auth|authorization|cookie|credential|jwt)s?[\W\d_]*$")


def is_vague(name: str) -> bool:
    """Whether only a generated value under this name is a secret, and a plain word is not."""
    return _VAGUE.search(name[-24:]) is not None


@lru_cache(maxsize=8192)
def _names_vendors_key(name: str) -> bool:
    parts = name_words(name)[-5:]
    if not parts or not {"public", "publishable", "cache", "project", "issue"}.isdisjoint(parts):
        return False
    if parts[-1] not in _VENDOR_ENDINGS:
        return parts[-1] in VENDORS or "".join(parts[-2:]) in VENDORS
    return not VENDORS.isdisjoint([*parts, *map("".join, pairwise(parts))])


def is_vendors_key(name: str) -> bool:
    """Whether a long random value under this name is a key: `ALGOLIA_KEY`, `datadog`."""
    return _names_vendors_key(name[-64:])


def is_secret_key(name: str) -> bool:
    """Whether a field of this name holds a secret: `apiKey` does, `max_tokens` does not."""
    return key_kind(name) in _SECRET_KINDS


def key_kind(name: str) -> str | None:
    """The kind of sensitive value that a field of this name holds, if any."""
    return _kind_of_ending(name[-64:])


@lru_cache(maxsize=8192)
def _kind_of_ending(name: str) -> str | None:
    parts = name_words(re.sub(r"(?<![0-9])(?<!base)(?<!Base)[0-9]{1,2}$", "", name))
    if len(parts) > 1 and parts[-1] in _TRAILERS and parts[-2] != "connection":
        parts.pop()
    if not parts:
        return None
    if parts[-1] == "pass":  # a boarding pass, a first pass, a test that has to pass
        return "password" if len(parts) > 1 and parts[-2] in _PASS_OWNERS else None
    if parts[-1] in _LAST_WORDS:
        return _LAST_WORDS[parts[-1]]
    squashed = "".join(parts)
    if _HARMLESS.search(squashed):
        return None
    return next((kind for kind, endings in _SQUASHED if squashed.endswith(endings)), None)
