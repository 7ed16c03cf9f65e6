"""What common programs do with their arguments: the files, addresses, SQL and code in them."""

import posixpath
import re
from itertools import takewhile

from normstream.text.parsers.shell.expansion import unescape
from normstream.text.parsers.shell.options import Arguments
from normstream.text.parsers.shell.words import SOME_OUTPUT, UNKNOWN_OUTPUT, Stream, is_known
from normstream.text.words import word_set

_SEARCHES = word_set("grep egrep fgrep zgrep rg ag ack")
_AWKS = word_set("awk gawk mawk")
_SCRIPT_FIRST = _SEARCHES | _AWKS | word_set("sed jq yq")
_COPIES = word_set("cp mv ln install rsync scp")
_DELETES = word_set("rm rmdir unlink shred srm trash rimraf del-cli truncate")
_EDITS = word_set("vi vim nvim nano emacs ed ex patch gzip bzip2 xz sponge dos2unix")
_WRITES = word_set("tee touch mkdir mkfifo")
_MODES = word_set("chmod chown chgrp chattr setfacl")
_READS = word_set(
    "cat tac nl less more head tail bat strings xxd od hexdump base64 base32 cut sort uniq rev "
    "diff cmp comm paste fold column zcat tar 7z source . iconv"
)
# They show no file's content, or they only pass their arguments on.
_OPEN_NOTHING = word_set(
    "echo printf ls stat test [ cd pushd du df wc file which type basename dirname realpath "
    "readlink find tree export unset env sudo doas command time timeout nohup xargs tr sleep kill"
)
_GIT_SHOWS = word_set("show diff add blame cat-file grep log hash-object")
_INTERPRETERS = word_set(
    "python node bun deno perl ruby php lua osascript Rscript julia pwsh powershell mongo mongosh"
)
_SQL_CLIENTS = word_set(
    "psql mysql mariadb sqlite3 duckdb sqlcmd clickhouse-client snowsql cockroach"
)
_WEB_CLIENTS = word_set("curl wget http https xh aria2c")
_SOCKETS = word_set("nc ncat netcat telnet ftp ssh sftp")
_NO_DATA = word_set("/dev/zero /dev/null /dev/random /dev/urandom")
_FILE_NAME = re.compile(r"[^\s\0\1*?[$%:]{1,1024}")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{1,30}://")
_REMOTE = re.compile(r"((?:[^/:@]+@)?[^/:@]{2,}):(?!//)")
_SOCKET_FILE = re.compile(r"/dev/(tcp|udp)/([^/]+)/(.*)")
_UPLOADED = re.compile(r"(?:[^=@<]*=?[@<])([^;]+)")
# The clients' own commands that only describe things, such as \dt and .schema, are not SQL.
_DESCRIBES = re.compile(
    r"(?m)^(?:\\(?:d\w*\+?|l\+?|x|q|conninfo|timing)"
    r"|\.(?:tables|schema|headers?|mode|indexes|databases|quit))(?: [\w.* ]*)?;?$"
)
_SED_WRITES = re.compile(r"(?m)(?:^|[;{\d$]|/[gip]{0,3}) ?[wW] ([^\s/]*+(?:/[^\s/]++)*+)$")
_FIND_PATTERNS = ("-name", "-iname", "-path", "-ipath", "-regex", "-iregex", "-printf")
_FIND_OUTPUTS = ("-fprint", "-fprint0", "-fprintf", "-fls")


def files(
    program: str, words: list[str], given: Arguments
) -> tuple[list[str], list[str], list[str]]:
    """The files that a command reads, writes and deletes."""
    operands = given.operands
    outputs = given.given("--output", "--output-document", "--output-file") if given.values else []
    if program in _DELETES:
        return [], [], operands
    if program in _SCRIPT_FIRST:
        scripts = given.given("--file", "--from-file")
        named = operands if scripts or given.has("-e", "--files") else operands[1:]
        edits = given.has("--in-place", "--inplace") or "inplace" in given.given("-i")
        if program in _SEARCHES and given.has("--quiet", "--count"):
            return [], [], []
        written = _SED_WRITES.findall("\n".join(sed_scripts(given))) if program == "sed" else []
        read = [*scripts, *named, *given.given("--include", "--glob")]
        return read, named * edits + written, []
    if program in _COPIES:
        return _copied(program, given)
    if program in _WRITES or program in _MODES:
        return [], operands[program in _MODES and len(operands) > 1 :], []
    if program in _EDITS or (program in ("perl", "ruby") and given.has("-i")):
        return operands, [*operands, *outputs], []
    if program == "tar":
        archives, folders = given.given("--file"), given.given("--directory")
        if given.has("--extract"):
            return archives, folders, []
        return operands, archives * given.has("--create"), operands * given.has("--remove-files")
    if program == "zip":
        return operands[1:], operands[:1], operands[1:] * given.has("--move")
    if program in _READS:
        return operands, outputs + (operands[1:2] if program == "uniq" else []), []
    if program == "dd":
        pairs = [word.partition("=") for word in operands]
        read, written = (
            [v or k for k, _, v in pairs if k == key or not is_known(k)] for key in ("if", "of")
        )
        return read, written, written * (not _NO_DATA.isdisjoint(read))
    if program == "find":
        written = [words[i + 1] for i, word in enumerate(words[:-1]) if word in _FIND_OUTPUTS]
        return [], written, files_found(words) if _find_deletes(words) else []
    if program in _WEB_CLIENTS:
        return _uploaded(given), [*outputs, *_downloaded(program, given)], []
    if program == "git":
        return _git_files(given, outputs)
    if program in _OPEN_NOTHING:
        return [], outputs, []
    # Of any other program, an argument that is spelt like a file's name may be one.
    long_values = (v for name, values in given.values.items() if name[1] == "-" for v in values)
    named = [word for word in (*operands, *long_values) if _FILE_NAME.fullmatch(word)]
    return (
        named,
        given.given("-d") if program == "unzip" else [*filter(_FILE_NAME.fullmatch, outputs)],
        [],
    )


def sed_scripts(given: Arguments) -> list[str]:
    return given.given("-e") or given.operands[:1]


def files_found(words: list[str]) -> list[str]:
    """Globs for the files that `find` selects."""
    rest = words[len([*takewhile(lambda word: word in ("-H", "-L", "-P", "-E", "-x"), words)]) :]
    starts = [*takewhile(lambda word: word[:1] not in "-(!", rest)] or ["."]
    tests = [
        *takewhile(lambda word: not word.startswith(("-exec", "-ok", "-delete", "-print")), rest)
    ]
    names = [tests[i + 1] for i, word in enumerate(tests[:-1]) if word in ("-name", "-iname")]
    is_narrowed = names and not {"-o", "-or", "!", "-not", ","}.intersection(rest)
    name = names[0] if is_narrowed and len(names[0]) < 256 else "*"
    return [f"{start.rstrip('/')}/**/{name}" for start in starts]


def urls(program: str, given: Arguments, redirects: list[str]) -> list[str]:
    """The addresses that a command contacts, each with a scheme."""
    found = [f"{m[1]}://{m[2]}:{m[3]}" for m in map(_SOCKET_FILE.match, redirects) if m]
    operands = given.operands
    if program in _WEB_CLIENTS:
        if program not in ("curl", "wget", "aria2c"):  # HTTPie: a method, the URL, then fields
            operands = operands[bool(operands) and operands[0].isupper() :][:1]
        named = [*operands, *given.given("--url", "--proxy")]
        found += [word if _SCHEME.match(word) else f"http://{word}" for word in named]
        return found + [SOME_OUTPUT] * given.has(
            "--config", "--input-file", "--resolve", "--connect-to"
        )
    if program in _SOCKETS:
        scheme = "ssh" if program in ("ssh", "sftp") else "tcp"
        hosts = [] if given.has("--listen") else operands[:1]
        return found + [host if _SCHEME.match(host) else f"{scheme}://{host}" for host in hosts]
    if program == "openssl":
        return found + [f"tcp://{host}" for host in given.given("-connect")]
    if program in _OPEN_NOTHING or program in _SCRIPT_FIRST:
        return found
    for word in operands:
        if ":" not in word:
            continue
        if _SCHEME.match(word):
            found.append(word)
        elif (remote := _REMOTE.match(word)) and (
            program in ("scp", "rsync")
            or (program == "git" and "@" in remote[1] and "{" not in word)
        ):
            found.append(f"ssh://{remote[1]}/{word[remote.end() :].lstrip('/')}")
    return found


def queries(program: str, given: Arguments, stdin: Stream) -> list[str]:
    """The SQL that a database client is given."""
    if program not in _SQL_CLIENTS:
        return []
    found = given.given("--command", "--execute", "--query", "-cmd", "-Q")
    found += given.operands[1:] if program in ("sqlite3", "duckdb") else []
    found += [stdin.text] if stdin.text else []
    return [sql for text in found if (sql := _DESCRIBES.sub("", text)).strip()]


def code(program: str, given: Arguments, stdin: Stream) -> str:
    """The program text that an interpreter is given on the command line or on standard input."""
    operands = given.operands
    if program in _AWKS:
        return "" if given.has("--file") else "".join(operands[:1])
    if program not in _INTERPRETERS:
        return ""
    names = {"python": ("-c",), "php": ("-r",), "node": ("-e", "-p"), "bun": ("-e", "-p")}
    if inline := given.given(*names.get(program, ("-e", "-c", "--eval"))):
        is_encoded = given.has("-EncodedCommand")
        # In `node -pe CODE`, the letter after -p is another flag.
        return SOME_OUTPUT if is_encoded else "\n".join(inline + operands[: inline == ["e"]])
    if program == "deno" and given.subcommand == "eval":
        return "\n".join(operands[1:])
    if operands[:1] and operands[0].startswith("/dev/fd/"):
        return SOME_OUTPUT
    reads_input = operands[:1] in ([], ["-"], ["/dev/stdin"]) or program.startswith("mongo")
    return stdin.text if reads_input and not given.has("-m") else ""


def output(program: str, words: list[str], given: Arguments, stdin: Stream) -> Stream:
    """What a command prints, where that is certain."""
    operands = given.operands
    if program == "echo":
        text = " ".join(words[words[:1] in (["-n"], ["-e"]) :])
        # Shells differ on backslashes here.
        return UNKNOWN_OUTPUT if "\\" in text or text[:1] == "-" else Stream(text + "\n")
    if program == "printf" and len(words) == 1 and "%" not in words[0]:
        return Stream(unescape(words[0]))
    if program == "cat" and not words:
        return stdin if stdin.text else UNKNOWN_OUTPUT
    if program == "mktemp" and words in ([], ["-d"]):
        return Stream("/tmp/tmp.XXXXXXXXXX\n")
    if program == "find" and not {"-printf", "-exec", "-execdir", "-ls"}.intersection(words):
        return _file_list(files_found(words))
    if program == "git" and (given.subcommand == "ls-files" or given.has("--name-only")):
        return _file_list(["./**/*"])
    if program in _SEARCHES and given.has("-l", "--files-without-match", "--files"):
        roots = operands[not given.has("-e", "--files") :] or ["."]
        return _file_list([each for root in roots for each in (root, f"{root}/**/*")])
    filters = (program in _SEARCHES and len(operands) == 1 and not given.has("-o", "-r")) or (
        program in ("sort", "uniq", "head", "tail") and not operands and not given.has("--bytes")
    )
    return stdin if filters and stdin.lists_files else UNKNOWN_OUTPUT


def _file_list(globs: list[str]) -> Stream:
    return Stream("\n".join(globs), lists_files=True)


def _find_deletes(words: list[str]) -> bool:
    in_command = False
    rest = iter(words)
    for word in rest:
        if word in _FIND_PATTERNS and not in_command:
            next(rest, None)
        elif word == "-delete" and not in_command:
            return True
        in_command = word not in (";", "+") if in_command else word.startswith(("-exec", "-ok"))
    return False


def _copied(program: str, given: Arguments) -> tuple[list[str], list[str], list[str]]:
    sources, targets = given.operands, given.given("--target-directory")[-1:]
    if not targets:
        sources, targets = sources[:-1], sources[-1:]
    if program in ("rsync", "scp"):
        sources, targets = (
            [w for w in each if not _REMOTE.match(w)] for each in (sources, targets)
        )
    # The target may be a folder, and then the file keeps its name in it.
    within = [
        f"{target}/{name}"
        for target in targets
        for source in sources
        if (name := source.rstrip("/").rpartition("/")[2]) and len(target) < 4096
    ]
    # A move takes the file away, and a link lets it be changed under another name.
    changed = sources if program in ("mv", "ln") else []
    empties = program == "rsync" and any(flag.startswith("--del") for flag in given.flags)
    deleted = targets * empties + sources * given.has("--remove-source-files")
    deleted += targets * (sources == ["/dev/null"])
    return sources, [*targets, *within, *changed], [] if given.has("--dry-run") else deleted


def _downloaded(program: str, given: Arguments) -> list[str]:
    found = given.given("--dump-header", "--cookie-jar")
    if given.has("--remote-name") or (program == "wget" and not given.has("-O", "--spider")):
        folder = (given.last("--directory-prefix", "--output-dir") or ".")[:4096]
        for url in given.operands:
            name = url.partition("?")[0].rpartition("/")[2]
            found.append(f"{folder}/{name or 'index.html'}")
    return found


def _uploaded(given: Arguments) -> list[str]:
    found = given.given("--upload-file", "--post-file", "--body-file", "--config", "--input-file")
    fields = given.given("--data", "--data-binary", "--data-ascii", "--json", "--header")
    found += [field[1:] for field in fields if field[:1] == "@"]
    fields = given.given("--form", "--data-urlencode")
    found += [named[1] for named in map(_UPLOADED.match, fields) if named]
    return found + [word[7:] for word in given.operands if word.lower().startswith("file://")]


def _git_files(given: Arguments, outputs: list[str]) -> tuple[list[str], list[str], list[str]]:
    subcommand, named = given.subcommand, given.operands[1:]
    # Each `git -C` starts from the one before it. The `-C` of `git grep` is a number of lines.
    folders = given.given("-C")
    folder = _joined_path(*folders[: len(folders) - len(given.given("--context"))])[:4096]
    if subcommand in _GIT_SHOWS:
        named = [word.rpartition(":")[2] for word in named[subcommand == "grep" :]]
        folder = folder if is_known(folder) else ""  # most of these words are revisions
        return [_joined_path(folder, w) for w in named if _FILE_NAME.fullmatch(w)], outputs, []
    spares_files = given.has("--cached", "--staged") and not given.has("--worktree")
    if subcommand in ("rm", "mv", "restore", "checkout") and not spares_files:
        named = [word for word in named if subcommand != "checkout" or is_known(word)]
        return [], [_joined_path(folder, word) for word in named], []
    return [], outputs, []


def _joined_path(*parts: str) -> str:
    """A part that starts at the root or at a home folder replaces those before it."""
    start = max((at for at, part in enumerate(parts) if part[:1] == "~"), default=0)
    return posixpath.join("", *parts[start:])
