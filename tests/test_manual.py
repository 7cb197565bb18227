"""The manual's commands work, and its links resolve. CONTRIBUTING.md has the convention."""

import ast
import functools
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from programs import FERRY, ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_MANY_JOBS = {"arc.md", "command.md", "failures.md", "pytorch.md"}
LANGUAGES = {"sh", "text", "python", "c"}
MARKER = re.compile(r"<!-- run by (?:(tests/[\w/]+\.py)::(test_\w+)|\.ci/run) -->\s*")
# The doctor's status 1 says that it has found an error, as it should in job.log.
PREAMBLE = 'ferry() { command ferry "$@" || { s=$?; [ "$1 $s" = "doctor 1" ] || return $s; }; }\n'


def name_of(page):
    return str(page.relative_to(ROOT))


@functools.cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def line_of(token):
    return token.map[0] + 1


def is_shell(token):
    return token.type == "fence" and token.info == "sh"


def is_marker(token):
    return token.type == "html_block" and "run by" in token.content


# ---- What can be checked without running a block ----


@functools.cache
def ferry_options():
    """Returns each subcommand's options, and whether they take a value."""
    found = {}
    for name in re.findall(r"^  (\w+)  ", run(FERRY, "--help").stdout, re.M):
        rows = re.findall(r"^  (-[-\w]+)( [A-Z]+)?  ", run(FERRY, name, "--help").stdout, re.M)
        found[name] = {"--help": False} | {option: bool(value) for option, value in rows}
    return found


def simple_commands(script):
    separators = "();<>|&\n"
    lines = script.replace("\\\n", " ").splitlines()
    # shlex drops a comment together with its line's end, so each line gets a second one.
    lexer = shlex.shlex("\n\n".join(lines), posix=True, punctuation_chars=separators)
    lexer.whitespace, lexer.whitespace_split = " \t", True
    for is_separator, group in groupby(lexer, lambda word: word and not word.strip(separators)):
        if not is_separator:
            yield (words := list(group))
            # Such as "$(ferry env --libnccl)", or the argument of ssh.
            for quoted in filter(re.compile(r"\bferry ").search, words):
                yield from simple_commands(quoted)


def faults_of_arguments(name, *arguments):
    if name in ("--help", "--version"):
        return
    if name not in ferry_options():
        yield f"ferry has no command {name}"
        return
    options, words = ferry_options()[name], iter(arguments)
    for word in words:
        option, has_value, _ = word.partition("=")
        if word == "--" or (name == "run" and not word.startswith("-")):
            return  # the rest is the job's
        if word.startswith("-") and option not in options:
            yield f"ferry {name} has no option {option}"
        elif options.get(option) and not has_value:
            next(words, None)


def faults_of_script(script):
    if complaint := run("bash", "-nc", script, status=None).stderr:
        yield complaint
        return
    for words in simple_commands(script):
        for place, word in enumerate(words[:-1]):
            if word == "ferry" or word.endswith("bin/ferry"):
                yield from faults_of_arguments(*words[place + 1 :])


def names_a_runner(marker):
    if not (found := MARKER.fullmatch(marker)):
        return False
    file, name = found.groups()
    if not file:
        return (ROOT / ".ci/run").exists() or (ROOT / "PKG-INFO").exists()  # an sdist has no CI
    body = ast.parse((ROOT / file).read_text()).body if (ROOT / file).exists() else []
    return any(isinstance(node, ast.FunctionDef) and node.name == name for node in body)


def faults_of_token(token, following):
    if token.type == "code_block":
        yield "an indented code block; put it in a fence"
    elif token.type == "fence" and token.info not in LANGUAGES:
        yield f"a fence must name one of {sorted(LANGUAGES)}"
    elif is_shell(token):
        yield from faults_of_script(token.content)
    elif is_marker(token):
        if not names_a_runner(token.content):
            yield f"{token.content.strip()} names no test"
        if not (following and is_shell(following)):
            yield "no sh block follows this marker"


def faults_of_blocks(page):
    return [
        f"{page.name}:{line_of(token)}: {fault}"
        for token, following in pairwise([*tokens_of(page), None])
        for fault in faults_of_token(token, following)
    ]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_blocks_keep_to_the_convention(page):
    assert not (faults := faults_of_blocks(page)), "\n".join(faults)


# ---- Links ----


def anchors_of(page):
    """As GitHub derives them from the headings."""
    seen = Counter()
    for token, inline in pairwise(tokens_of(page)):
        if token.type == "heading_open":
            parts = [part for part in inline.children if part.type in ("text", "code_inline")]
            title = "".join(part.content for part in parts)
            anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if not (url.fragment and target.exists()):
        return target.exists()
    return target.suffix == ".md" and unquote(url.fragment) in anchors_of(target)


def broken_links(page):
    return [
        f"{page.name}:{line_of(token)}: {link}"
        for token in tokens_of(page)
        for part in token.children or []
        if (link := part.attrGet("href") or part.attrGet("src")) and not resolves(page, link)
    ]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_resolve(page):
    assert not (broken := broken_links(page)), "\n".join(broken)


# ---- Running the blocks ----


class Block(NamedTuple):
    line: int
    script: str


def blocks_to_run(page):
    return [
        Block(line_of(token), token.content)
        for before, token in pairwise([None, *tokens_of(page)])
        if is_shell(token)
        and not token.content.startswith("# Needs ")
        and not (before and is_marker(before))
    ]


def blocks_by_page():
    """A job takes seconds to start, so a block that several pages have runs only on the first."""
    seen = set()
    for page in PAGES:
        if blocks := [block for block in blocks_to_run(page) if block.script not in seen]:
            marks = [pytest.mark.thorough] if page.name in PAGES_WITH_MANY_JOBS else []
            yield pytest.param(blocks, id=name_of(page), marks=marks)
        seen |= {block.script for block in blocks}


@pytest.fixture(scope="module")
def shim():
    """`make test` has built it. Compiling it again would take longer than all else here."""
    return run(sys.executable, "-m", "ferryccl", "build").stdout.splitlines()


@pytest.fixture
def shell(tmp_path, shim):
    """Runs scripts in one scratch folder, with a scratch home."""
    folder, home, tools = tmp_path / "checkout", tmp_path / "home", tmp_path / "bin"
    shutil.copytree(ROOT / "tests/manual", folder)
    for name in ("examples", "include"):
        shutil.copytree(ROOT / name, folder / name)
    (cache := home / ".cache/ferry").mkdir(parents=True)
    for library in shim:
        shutil.copy(library, cache)
    # A torch that the environment only borrows brings no torchrun.
    tools.mkdir()
    (tools / "torchrun").write_text('#!/bin/sh\nexec python -m torch.distributed.run "$@"\n')
    (tools / "torchrun").chmod(0o755)
    path = [Path(sys.executable).parent, Path(FERRY).parent, tools, os.environ["PATH"]]
    env = {"HOME": home, "FERRY_CACHE_DIR": cache, "XDG_CACHE_HOME": cache.parent}
    # A `pip install` that lacks its marker must not change the tests' own environment.
    env |= {"PIP_TARGET": home / "packages", "PIP_NO_INDEX": 1, "PATH": ":".join(map(str, path))}
    env = {name: str(value) for name, value in env.items()}
    # `timeout` also ends what the script has started. Without pipefail, `| tee` hides a failed job.
    bash = ["timeout", "-k", 5, 200, "env", "-C", folder, "bash", "-eo", "pipefail", "-c"]
    return lambda script: run(*bash, PREAMBLE + script, env=env, status=None)


def first_failure(blocks, shell):
    """A block may use the files that the page's earlier blocks have left."""
    for line, script in blocks:
        if (done := shell(script)).returncode:
            return f"line {line}: status {done.returncode}\n{script}\n{done.stdout}{done.stderr}"
    return None


@pytest.mark.parametrize("blocks", list(blocks_by_page()))
def test_commands_run(blocks, shell):
    assert not (failure := first_failure(blocks, shell)), failure


# ---- The checks themselves, on made-up pages ----


def sh(*lines):
    return "\n".join(["```sh", *lines, "```", ""])


def page_with(folder, text):
    (page := folder / "page.md").write_text(text)
    return page


RUN_HERE = "<!-- run by tests/test_manual.py::test_commands_run -->\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (sh("ferry run -n 2 --replace=gloo prog --its-own  # it's ferry fly", "cd ferry"), None),
        (sh("dmesg | ferry doctor --explain - | grep -c x", "ferry --version"), None),
        (RUN_HERE + sh("make"), None),
        ("Then:\n\n    ferry env\n", "page.md:3: an indented"),
        ("```bash\nferry env\n```\n", "must name"),
        (sh("# Needs a card", "ferry selftest ("), "syntax error"),
        (sh("# Needs a card", "true  # first", "A=1 ferry fly"), "no command fly"),
        (sh("~/.local/bin/ferry run -n 2 \\", "  --fast prog"), "run has no option --fast"),
        (sh("ferry run ferry bench reduce --watch"), "bench has no option --watch"),
        (sh('A="$(ferry env --nccl)" prog'), "env has no option --nccl"),
        (RUN_HERE.replace("commands_run", "gone") + sh("make"), "names no test"),
        (RUN_HERE.replace("test_manual", "test_gone") + sh("make"), "names no test"),
        ("<!-- run by somebody -->\n" + sh("make"), "names no test"),
        (RUN_HERE + "\nText.\n\n" + sh("make"), "no sh block follows"),
    ],
)
def test_the_check_of_blocks(text, expected, tmp_path):
    faults = faults_of_blocks(page_with(tmp_path, text))
    assert len(faults) == 1 and expected in faults[0] if expected else not faults


def test_the_check_of_links(tmp_path):
    good = ["#a-b---c", "page.md#a-b---c-1", ".", "https://example.org/gone#gone"]
    bad = ["#comment", "page.md#a-b---c-2", "gone.md", "gone.md#a"]
    text = "# A, `b --c`\n# A, `b --c`\n" + sh("# comment") + "![a](gone.svg)\n\n| A |\n|---|\n"
    page = page_with(tmp_path, text + "".join(f"| [a]({link}) |\n" for link in good + bad))
    assert [fault.split()[1] for fault in broken_links(page)] == ["gone.svg", *bad]


def test_only_unmarked_blocks_run_and_any_failing_line_counts(tmp_path, shell):
    passed_over = sh("# Needs a card", "false") + RUN_HERE + sh("false") + "```text\nfalse\n```\n"
    text = sh("touch made ~/made") + passed_over + sh("rm made") + sh("rm made", "true")
    blocks = blocks_to_run(page_with(tmp_path, text))
    assert first_failure(blocks, shell).startswith("line 18: status 1")
    assert (tmp_path / "home/made").exists()


def test_only_the_doctors_findings_are_excused(shell):
    explained = shell("ferry doctor --explain job.log")
    assert explained.returncode == 0 and "error: ferry-peer-lost" in explained.stdout
    assert shell("ferry doctor --explain gone.log").returncode == 2
    assert shell("ferry run false | cat").returncode == 1
