"""The shim: a thin client that passes a hook's payload to the daemon and prints the answer.

It runs before every tool call. So on the usual path it imports only modules that are written in C,
and doesn't even parse the payload. Any failure ends in a denial, since a coding agent runs the
tool when its hook crashes or is late.
"""

# Importing pathlib would take longer than the rest of this module's work.
# ruff: noqa: PTH100, PTH108, PTH111, PTH112, PTH116, PTH123

import _socket
import os
import sys
import zlib
from select import select
from time import monotonic

DEFAULT_TIMEOUT = 20.0
RUN_FOLDER = "~/.normstream/run"
SERVICE, TOKEN = "NORMSTREAM_SERVICE", "NORMSTREAM_TOKEN"
MAX_PAYLOAD_BYTES = 64_000_000
ACCEPTED = b"+"  # the daemon's first byte, which shows that it is alive
END = b"\n"  # its last byte, which shows that the answer is whole
UNREADABLE = b"!"  # starts the cause, in place of an answer
# Claude Code says in these whether a person can answer a prompt, and where the project is.
PASSED_ON = ("CLAUDE_CODE_ENTRYPOINT", "CLAUDE_PROJECT_DIR")
# A daemon depends on the variables that begin so. The last three say where settings are.
_SETTINGS = ("NORMSTREAM_", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME")
PATH_OPTIONS = ("policy", "log", "token-file")
_OPTIONS = (*PATH_OPTIONS, "url", "token", "agent", "wait", "timeout")
_FLAGS = ("specific-hooks",)


class HookError(Exception):
    """A failure whose message is meant for the user."""


def run(program: str, arguments: list[str]) -> int:
    """Answers the payload on standard input, and returns the exit status."""
    started, payload, seconds = monotonic(), b"", DEFAULT_TIMEOUT
    try:
        try:
            options = _parse(arguments)
            seconds = _seconds(options, "timeout", seconds)
        finally:  # a denial is worded for the payload's event, so read it in any case
            payload = _read_payload(started + seconds)
        deadline = started + seconds + _seconds(options, "wait", 0)
        header = [program, options.pop("specific-hooks", "")]
        header += [os.environ.get(name, "") for name in PASSED_ON]
        request = os.fsencode("\0".join([*header, ""])) + payload
        answer = _ask(options, request, deadline)
        if answer.startswith(UNREADABLE):
            raise HookError(answer.removeprefix(UNREADABLE).decode())
    except BaseException as error:
        return _deny(program, payload, error)
    _write(answer)
    return 0


def _parse(arguments: list[str]) -> dict[str, str]:
    options, words = {}, iter(arguments)
    for word in words:
        name, has_value, value = word.removeprefix("--").partition("=")
        if not word.startswith("--") or name not in (*_OPTIONS, *_FLAGS):
            raise HookError(f"{word.partition('=')[0]!r} is no option of `normstream hook`")
        value = "yes" if name in _FLAGS else value if has_value else next(words, "")
        if not value:
            raise HookError(f"--{name} needs a value")
        is_path = name in PATH_OPTIONS
        options[name] = os.path.abspath(os.path.expanduser(value)) if is_path else value
    if not options.keys() & {"policy", "log", "url"} and (url := os.environ.get(SERVICE)):
        options["url"] = url
    if ("url" in options) == ("policy" in options or "log" in options):
        raise HookError("give the hook either --policy FILE or --url URL")
    if "token-file" in options:
        with open(options["token-file"], encoding="utf-8") as file:
            options["token"] = file.read().strip()
    if "url" in options and not options.setdefault("token", os.environ.get(TOKEN, "")):
        raise HookError(f"--url needs a token, from --token-file FILE or in {TOKEN}")
    return options


def _seconds(options: dict[str, str], name: str, default: float) -> float:
    text = options.get(name, str(default))
    if not text.replace(".", "", 1).isdecimal() or float(text) > 86_400:
        raise HookError(f"--{name} is a number of seconds up to 86400, not {text!r}")
    return float(text)


def _read_payload(deadline: float) -> bytes:
    if os.isatty(0):
        raise HookError("a coding agent sends this command its payload; see `normstream hook -h`")
    payload = bytearray()
    while select([0], [], [], max(deadline - monotonic(), 0))[0]:
        if not (chunk := os.read(0, 1 << 18)):
            return bytes(payload)
        payload += chunk
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise HookError(f"the payload is over {MAX_PAYLOAD_BYTES // 10**6} MB")
    raise HookError("the payload did not end in time")


def _daemon_name(options: dict[str, str]) -> str:
    """Hooks share a daemon only if it would answer them alike. An upgrade gives a new name."""
    settings = sorted(each for each in os.environ.items() if each[0].startswith(_SETTINGS))
    installation = os.uname().nodename, sys.executable, __file__, os.stat(__file__).st_ctime_ns
    key = ascii([installation, sorted(options.items()), settings]).encode()
    return f"{zlib.crc32(key):08x}{zlib.adler32(key):08x}"


def _ask(options: dict[str, str], request: bytes, deadline: float) -> bytes:
    name, folder = _daemon_name(options), os.path.expanduser(RUN_FOLDER)
    if not os.path.isdir(folder):
        from normstream.integrations.coding_agents.activation import make_run_folder

        make_run_folder(folder)
    # A socket's path holds about 100 bytes, so it is named from inside its folder.
    os.chdir(folder)
    if (found := os.stat(".")).st_uid != os.geteuid() or found.st_mode & 0o077:
        raise HookError(f"{folder} must be yours alone; run `chmod 700` on it")
    for _ in range(2):  # the first daemon may be ending just now
        answer = bytearray()
        try:
            _exchange(_connect(name, options, deadline), request, answer, deadline)
        except ConnectionError:
            pass
        except TimeoutError:
            if not answer and os.path.lexists(f"{name}.sock"):
                os.unlink(f"{name}.sock")  # it hangs, so the next hook starts another
            raise HookError("no decision came in time") from None
        if answer.endswith(END):
            return bytes(answer[len(ACCEPTED) : -len(END)])
    raise HookError(f"the hook's daemon ended with no answer; see {folder}/{name}.log")


def _connect(name: str, options: dict[str, str], deadline: float) -> _socket.socket:
    if connection := try_connect(name, deadline):
        return connection
    from normstream.integrations.coding_agents.activation import activate

    return activate(name, options, deadline)


def try_connect(name: str, deadline: float) -> _socket.socket | None:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(_time_left(deadline))
    try:
        connection.connect(f"{name}.sock")
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def _exchange(
    connection: _socket.socket, request: bytes, answer: bytearray, deadline: float
) -> None:
    try:
        connection.settimeout(_time_left(deadline))
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        while not answer.endswith(END):
            connection.settimeout(_time_left(deadline))
            if not (chunk := connection.recv(1 << 18)):
                return
            answer += chunk
    finally:
        connection.close()  # which tells a late daemon that the call won't run


def _time_left(deadline: float) -> float:
    return max(deadline - monotonic(), 0.001)


def _deny(program: str, payload: bytes, error: BaseException) -> int:
    cause = str(error) if isinstance(error, HookError | OSError) else repr(error)
    try:
        from normstream.integrations.coding_agents.programs import failure_answer

        answer = failure_answer(program, payload, cause)
    except BaseException:
        # Whatever the event is, all these programs take this status with some text for a denial.
        print(f"normstream could not decide: {cause}", file=sys.stderr, flush=True)
        return 2
    _write(answer)
    return 0


def _write(answer: bytes) -> None:
    sys.stdout.buffer.write(answer)
    sys.stdout.flush()
